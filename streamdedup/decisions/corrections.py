"""Corrections: what a person asks for, what came of it, and the lesson that is stored for the judge to learn from."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from streamdedup.decisions.entries import Choice, Entry
from streamdedup.index.changes import Changes
from streamdedup.index.store import Store, Writes

_PREFIX, _PAST_PREFIX = b"c", b"d"
_EXPORTED = "id", "title", "text", "time", "outlet"


class Correction(Struct, frozen=True):
    """Gives a message the right verdict, which may be the one that it has. A `verdict` of None undoes a correction.

    It means the newest message with this id in this scope or, if `source` is given, the one from there.
    """

    id: str
    scope: str = ""
    verdict: Choice | None = None
    source: str = ""


class Corrected(Struct, frozen=True):
    """What came of a correction. If it was refused, `problem` says why.

    `entry` is the message as it now stands, if the log has it. If `deliver` is true, the caller must write the message
    to the unique output. That happens at most once for each message.
    """

    correction: Correction
    entry: Entry | None = None
    changed: bool = False
    deliver: bool = False
    problem: str = ""


class Side(Struct, frozen=True):
    """One message of a corrected pair. `time` is in milliseconds. Its texts are empty if they were not to be had."""

    id: str
    source: str
    title: str
    text: str
    time: int | None
    outlet: str


class Lesson(Struct, frozen=True):
    """A stored correction, which outlives the window: the `later` message should have got `verdict`.

    `judged` and `score` are what the judge said of it. `earlier` is the message that it was compared with, if there
    was one and its text was still stored. `signals` are the judge's own. `order` counts the corrections.
    """

    scope: str
    verdict: Choice
    judged: Choice
    later: Side
    earlier: Side | None
    same_id: bool = False
    score: float | None = None
    signals: bytes = b""
    order: int = 0

    @property
    def key(self) -> bytes:
        return lesson_key(self.scope, self.later.id, self.later.source)

    def as_pair(self) -> dict[str, Any]:
        """Returns it as a row that `evaluate` reads. That needs an `earlier` message."""
        earlier, later = (
            side and {name: getattr(side, name) for name in _EXPORTED} for side in (self.earlier, self.later)
        )
        return {"earlier": earlier, "later": later, "label": self.verdict, "scope": self.scope}


_decode = msgspec.msgpack.Decoder(Lesson).decode


class Lessons:
    """The stored corrections, in memory. `all` lists them oldest first, and is replaced only when they change."""

    def __init__(self, store: Store) -> None:
        self.by_key = {key: _decode(value) for key, value in store.items_between(_PREFIX, _PAST_PREFIX, 1 << 62)}
        self.all = _in_order(self.by_key.values())

    def follow(self, writes: Writes) -> None:
        """Updates the copy in memory. Call it with every batch of writes that the store has taken."""
        if changed := list(_lessons_among(writes)):
            by_key = {key: lesson for key, lesson in (self.by_key | dict(changed)).items() if lesson}
            if by_key != self.by_key:
                self.by_key, self.all = by_key, _in_order(by_key.values())


def lessons_in(changelog: Iterable[Changes]) -> list[Lesson]:
    """Returns the corrections that a shard holds after all of these changes, oldest first. It needs no index."""
    latest = {key: lesson for changes in changelog for key, lesson in _lessons_among(changes.writes)}
    return list(_in_order(filter(None, latest.values())))


def lesson_key(scope: str, id: str, source: str) -> bytes:
    name = "\0".join([scope, id, source]).encode(errors="replace")
    return _PREFIX + hashlib.blake2b(name, digest_size=16).digest()


def _lessons_among(writes: Writes) -> Iterator[tuple[bytes, Lesson | None]]:
    for key in [key for key in writes if _PREFIX <= key < _PAST_PREFIX]:
        value = writes[key]
        yield key, None if value is None else _decode(value)


def _in_order(lessons: Iterable[Lesson]) -> tuple[Lesson, ...]:
    return tuple(sorted(lessons, key=lambda lesson: (lesson.order, lesson.key)))
