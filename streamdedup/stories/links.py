"""What the engine tells the story tracker about a batch, and what it gets back."""

from collections.abc import Callable
from typing import NamedTuple

from streamdedup.kernels.jit import Array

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
    the row opens one. With `is_release`, each row opens a story of its own, whatever event it reports.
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
    is_release: bool = False


class Assignment(NamedTuple):
    """Each message's story and version, the encoded `changes` to the store, and the records that changed."""

    stories: Array
    versions: Array
    changes: list[bytes]
    records: list[RecordUpdate]
