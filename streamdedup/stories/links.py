"""Follows each message's link to an earlier one, to find its story and its version within that story."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array
from streamdedup.stories.table import Entry, ExpiringTable

_VERSION_BYTES = 8

# A story's id, and its record as JSON, or None once the story has left the window.
RecordUpdate = tuple[str, bytes | None]


class Links(NamedTuple):
    """Which earlier message each message of a batch copies or updates. Each array has one row a message.

    | the earlier message is | `linked_rows` | `linked_versions` | `linked_stories` |
    | ---------------------- | ------------- | ----------------- | ---------------- |
    | none                   | -1            | 0                 | unused           |
    | in the batch           | its row       | 0                 | unused           |
    | stored                 | -1            | its version       | its story        |

    `describe_linked(row)` returns the id, source and time of a stored one.

    `first_live` is the lowest document number that is alive when the row is decided, and `first_live_after` the
    lowest once the batch is done. A time is -1 where unknown. `new_stories` is the id that the row's story gets if
    the row opens one.
    """

    numbers: Array
    first_live: Array
    times: Array
    is_unique: Array
    new_stories: Array
    linked_rows: Array
    linked_stories: Array
    linked_versions: Array
    describe_linked: Callable[[int], tuple[str, str, int]]
    first_live_after: int = 0


def follow_links(links: Links) -> Array:
    """Returns each row's story: that of the message which it is linked to, or else its own new one."""
    stories = np.where(links.linked_versions > 0, links.linked_stories, links.new_stories)
    rows = (links.linked_rows >= 0).nonzero()[0]
    for row, earlier_row in zip(rows.tolist(), links.linked_rows[rows].tolist(), strict=True):
        stories[row] = stories[earlier_row]
    return stories


def number_versions(
    table: ExpiringTable, links: Links, stories: Array, linked_versions: Array, alone: bool
) -> tuple[Array, dict[int, Entry]]:
    """Returns each row's version, and the entries of `table` that change.

    The table holds a story's highest version, and only once that is above 1. So a message that opens a story or
    copies another needs no look-up and no loop.
    """
    versions = np.maximum(linked_versions, 1)
    is_linked_in_batch = links.linked_rows >= 0
    updates = (links.is_unique & (is_linked_in_batch | (linked_versions > 0))).nonzero()[0]
    changed: dict[int, Entry] = {}
    if len(updates):
        highest = table.get(set(stories[updates].tolist()))
        columns = stories, links.linked_rows, links.numbers, links.first_live
        rows = zip(updates.tolist(), *(column[updates].tolist() for column in columns), strict=True)
        for row, story, linked_row, number, first_live in rows:
            # It follows the version that it updates, unless the story has gone on since.
            previous = int(versions[linked_row] if linked_row >= 0 else linked_versions[row])
            if story in highest:
                stamp, value = highest[story]
                if stamp >= first_live:
                    previous = max(previous, int.from_bytes(value))
            versions[row] = previous + 1
            if not alone:
                highest[story] = changed[story] = number, (previous + 1).to_bytes(_VERSION_BYTES)

    copies = (~links.is_unique & is_linked_in_batch).nonzero()[0]
    versions[copies] = versions[links.linked_rows[copies]]
    return versions, changed
