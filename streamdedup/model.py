"""The values that pass between the parts. Times are milliseconds since the Unix epoch."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

Outcome = Literal["unique", "duplicate", "dead-letter"]


class RawRecord(Struct, frozen=True, gc=False):
    """Bytes as they came from a topic or a file. `source` is `topic:partition:offset` or `file:line`."""

    value: bytes
    source: str
    timestamp: int | None = None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] = ()


class Document(Struct, frozen=True, gc=False):
    """A message, ready to be judged. It is compared only with earlier ones of the same `scope`.

    A document with no `time` takes that of the latest one before it. `outlet` names its publisher and
    `url` is its address. Messages with one `key` are versions of one thing, and are compared with no others. All
    three may be empty.

    A record that names several scopes is read as one document with `more_scopes`, and judged `in_each_scope`.
    """

    id: str
    text: str
    title: str = ""
    time: int | None = None
    scope: str = ""
    source: str = ""
    outlet: str = ""
    url: str = ""
    key: str = ""
    more_scopes: tuple[str, ...] = ()

    def in_each_scope(self) -> list["Document"]:
        """Returns a document for each scope, in order. They share one text."""
        if not self.more_scopes:
            return [self]
        return [replace(self, scope=scope, more_scopes=()) for scope in (self.scope, *self.more_scopes)]


class Rejection(Struct, frozen=True, gc=False):
    """A record that cannot be judged. `code` comes from a small fixed set, so it can label a metric."""

    id: str
    code: str
    reason: str


Reading = Document | Rejection  # What a record is read as.


class Verdict(Struct, frozen=True, gc=False):
    """What became of one message, and why.

    `duplicate_of` is the id of a duplicate's original; `updates` is that of the message which a unique one extends
    or corrects. `original_source` locates whichever is set. `reason` may quote both messages.
    For an update, `changes` has the passages that it `added` and `removed`.

    `nearest` is the id of the closest earlier message. `similarity` is how much text the two share, and `score` is
    how likely this is a copy of it. Both run from 0 to 1, and all three are None when nothing came close.

    `story` is shared by a message, its copies and its updates. `version` counts the story's unique messages from 1,
    and a duplicate has its original's. A dead letter has neither.
    """

    id: str
    verdict: Outcome
    duplicate_of: str | None = None
    updates: str | None = None
    similarity: float | None = None
    fingerprint: str | None = None
    reason: str = ""
    original_source: str | None = None
    story: str | None = None
    version: int | None = None
    nearest: str | None = None
    score: float | None = None
    scope: str = ""
    changes: dict[str, list[str]] | None = None

    @property
    def is_duplicate(self) -> bool:
        return self.verdict == "duplicate"

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields by name."""
        return asdict(self)
