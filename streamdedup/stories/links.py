"""What the engine tells the story tracker about a batch, and what it gets back."""

from collections.abc import Callable
from typing import NamedTuple

from streamdedup.arrays.kernels import Array

# A story's id, and its record as JSON, or None once the story has left the window.
RecordUpdate = tuple[str, bytes | None]


class Links(NamedTuple):
    """Which earlier message each message of a batch copies or updates. Each array has one row a message.

    `first_live` is the lowest document number that is alive when the row is decided, and `first_live_after` the
    lowest once the batch is done. `times` is -1 where unknown. `new_stories` is the id that the row's story gets if
    the row opens one.

    The earlier message is row `linked_rows` of the batch. Where that is -1 it is a stored one, with `linked_stories`
    and `linked_versions`; that version is 0 unless there is such a link. `linked(row)` returns the stored message's id,
    source and time. With `is_release`, each row opens a story of its own, whatever event it reports.
    """

    numbers: Array
    first_live: Array
    times: Array
    is_unique: Array
    new_stories: Array
    linked_rows: Array
    linked_stories: Array
    linked_versions: Array
    linked: Callable[[int], tuple[str, str, int]]
    first_live_after: int = 0
    is_release: bool = False


class Assignment(NamedTuple):
    """Each message's story and version, the encoded `changes` to the store, and the records that changed."""

    stories: Array
    versions: Array
    changes: list[bytes]
    records: list[RecordUpdate]
