"""Records of a topic, and positions in it."""

from typing import Literal

from streamdedup.model import RawRecord

Partition = tuple[str, int]
Positions = dict[Partition, int]  # The next offset to read.


class Record(RawRecord, frozen=True, gc=False, array_like=True):
    """A record of an input topic.

    `size` is what its key, value and headers take. `rank` is the greatest timestamp in its partition so far. A
    `quirk` is what the other fields cannot say: the value is null, or the headers could not be read.
    """

    topic: str = ""
    partition: int = 0
    offset: int = 0
    size: int = 0
    rank: int = 0
    quirk: Literal["tombstone", "bad-headers"] | None = None
