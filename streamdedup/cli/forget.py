"""`streamdedup forget`."""

from typing import Annotated

import typer

from streamdedup.errors import InputError
from streamdedup.service.names import AppSettings


def forget(
    ids: Annotated[list[str], typer.Argument(metavar="ID...", help="As in a duplicate's dedup-duplicate-of header.")],
    cluster: AppSettings,
) -> None:
    """Take documents out of every replica's index, so that they stop suppressing copies.

    A running owner pauses for a second or two while it picks the change up.
    """
    from streamdedup.kafka.cluster import Cluster
    from streamdedup.monitor.logs import printable
    from streamdedup.ops import amend

    with Cluster(cluster) as connection:
        forgotten = amend.forget(connection, ids)
    for document in forgotten:
        print(printable(f"Forgot {document.id} ({document.source})."))
    if missing := sorted(set(ids) - {document.id for document in forgotten}):
        raise InputError(
            f"not in the index of app {cluster.app_id}: {printable(', '.join(missing))}; "
            "only unique messages are indexed, and only for one window"
        )
