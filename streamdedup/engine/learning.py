"""Keeps what the judge has learned, from the feed and from corrections, in step with the index.

The history is stored in chunks of messages, each under `f` and the number of its last message.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamdedup.decisions.corrections import Lesson
from streamdedup.engine.preparation import Prepared
from streamdedup.index.clock import Timeline
from streamdedup.index.store import Store, Writes
from streamdedup.kernels.fingerprints import Fingerprints
from streamdedup.kernels.jit import Array
from streamdedup.methods.base import Method, Pairs, scope_salt
from streamdedup.methods.hybrid import evidence
from streamdedup.methods.hybrid.history import HORIZON, MESSAGE, VIEW, Feed, History, extend, look, truncate
from streamdedup.methods.hybrid.judge import form_opinion
from streamdedup.methods.hybrid.method import Hybrid
from streamdedup.methods.hybrid.teaching import Lessons, Teaching
from streamdedup.model import Document

_PREFIX, _PAST_PREFIX = b"f", b"g"
_CHUNK = 256  # Messages.
_DAY = 86_400_000


class Knowledge(NamedTuple):
    """What is known of the feed when a batch is judged: each row's view of the history, and the corrections."""

    feed: Feed | None = None
    teaching: Teaching | None = None

    def of_rows(self, rows: Array) -> "Knowledge":
        return Knowledge(self.feed and Feed(self.feed.history, self.feed.views[rows]), self.teaching)


class _Measured(msgspec.Struct):
    """What a lesson stores as its `signals`. `texts` has the later message's text hash, and then the earlier one's."""

    signals: dict[str, float]
    sketch: int
    texts: list[int]


_decode_measured = msgspec.msgpack.Decoder(_Measured).decode


class FeedMemory:
    """One thread calls `learn`, `apply` and `load`. Another may call `recall`, and use its result, under the `lock`.

    `learn` adds a batch to the history in memory at once, where only that batch's later rows can see it. If the batch
    is never applied, the next call takes it out again.
    """

    def __init__(
        self, method: Method, store: Store, lock: threading.Lock, lessons: Callable[[], tuple[Lesson, ...]]
    ) -> None:
        self._method, self._store, self._lock, self._lessons = method, store, lock, lessons
        self._teaching: tuple[tuple[Lesson, ...], Teaching | None] = (), None
        self._signal_names: list[str] = []
        self.load()

    def load(self) -> None:
        """Reads the history from the store."""
        self._history, self._applied = History.empty(), 0
        self._tentative: Writes = {}
        self._chunks: OrderedDict[bytes, int] = OrderedDict()  # Each stored chunk's sightings, oldest first.
        self._sightings = 0
        self.apply(dict(self._store.items_between(_PREFIX, _PAST_PREFIX, limit=1 << 62)))

    def recall(self, batch: Prepared, timeline: Timeline) -> Knowledge:
        """Returns what would be known if each document came next."""
        if not len(batch.analysis.fingerprints.observations.values):
            return Knowledge()
        feed = look(
            self._applied_history(), _views_of(batch, timeline), batch.analysis.fingerprints.observations, adds=False
        )
        return Knowledge(feed, self.teaching())

    def learn(self, batch: Prepared, timeline: Timeline, first_live: int) -> tuple[Knowledge, Writes]:
        """Returns what is known, and the writes that store the batch and delete what no later one can see."""
        observations, writes = batch.analysis.fingerprints.observations, self._expired(first_live)
        if not len(observations.values):
            return Knowledge(), writes
        views = _views_of(batch, timeline)
        with self._lock:
            self._make_room(len(views), len(observations.values) // 2)
            feed = look(self._history, views, observations, adds=True)
            self._tentative = _as_chunks(*self._history.since(self._applied))
        return Knowledge(feed, self.teaching()), writes | self._tentative

    def teaching(self) -> Teaching | None:
        """Returns what the corrections teach. It is worked out again whenever they have changed."""
        lessons, (taught_from, teaching) = self._lessons(), self._teaching
        if lessons is not taught_from:
            teaching = self._teach([each for each in lessons if each.earlier])
            self._teaching = lessons, teaching
        return teaching

    def signals_of(self, lesson: Lesson, number: int, first_live: int) -> bytes:
        """Returns the signals of a corrected pair, by the history as it stood when that `number` was given."""
        if not (isinstance(self._method, Hybrid) and lesson.earlier):
            return b""
        documents = _documents_of(lesson)
        prints = self._method.fingerprint(documents)
        views = _views(prints, documents, np.array([number, number]), first_live, np.array([lesson.later.time or 0]))
        with self._lock:
            feed = look(self._applied_history(), views, prints.observations, adds=False)
            return self._measure(lesson, prints, Feed(feed.history, views[1:]))

    def _measure(self, lesson: Lesson, prints: Fingerprints, feed: Feed | None) -> bytes:
        assert isinstance(self._method, Hybrid), "only it has signals"
        pairs = Pairs.of(prints, _documents_of(lesson))._replace(feed=feed)
        signals = self._method.compare(pairs, lesson.same_id).signals
        measured = _Measured(
            signals={name: float(column[0]) for name, column in signals.items()},
            sketch=int(prints.sketches[1, 0]),
            texts=self._method.text_hashes(prints)[::-1].tolist(),
        )
        return msgspec.msgpack.encode(measured)

    def _teach(self, lessons: list[Lesson]) -> Teaching | None:
        """A lesson that a release with other signals stored is measured again, from its two texts alone."""
        if not (isinstance(method := self._method, Hybrid) and lessons):
            return None
        if not self._signal_names:
            sample = self._measure(lessons[0], method.fingerprint(_documents_of(lessons[0])), None)
            self._signal_names = list(_decode_measured(sample).signals)
        rows = []
        for lesson in lessons:
            row = _decode_measured(lesson.signals) if lesson.signals else None
            if row is None or list(row.signals) != self._signal_names:
                row = _decode_measured(self._measure(lesson, method.fingerprint(_documents_of(lesson)), None))
            rows.append(row)
        columns = np.array([list(row.signals.values()) for row in rows], np.float32).T
        taught = Lessons(
            opinion=form_opinion(dict(zip(self._signal_names, columns, strict=True)), method.model),
            is_copy=np.array([lesson.verdict == "duplicate" for lesson in lessons]),
            salts=np.array([scope_salt(lesson.scope) for lesson in lessons], np.uint64),
            sketches=np.array([row.sketch for row in rows], np.uint64),
            texts=np.array([row.texts for row in rows], np.uint64),
        )
        return Teaching(taught)

    def _applied_history(self) -> History:
        return self._history._replace(used=np.array([self._applied, self._history.firsts[self._applied]]))

    def apply(self, writes: Writes) -> None:
        """Takes in the chunks among some writes that the store has taken. The caller holds the lock."""
        chunks = {key: value for key, value in writes.items() if key[:1] == _PREFIX}
        added = {key: value for key, value in sorted(chunks.items()) if value and key not in self._chunks}
        if added and self._chunks and min(added) < next(reversed(self._chunks)):
            return self.load()  # A restore has met old chunks that were written to the changelog again.
        for key, value in added.items():
            messages, keys = _from_chunk(value)
            if value is not self._tentative.get(key):
                self._make_room(len(messages), len(keys))
                extend(self._history, messages, keys)
            self._applied += len(messages)
            self._chunks[key] = len(keys)
            self._sightings += len(keys)
        self._sightings -= sum(self._chunks.pop(key, 0) for key, value in chunks.items() if value is None)
        return None

    def _make_room(self, messages: int, sightings: int) -> None:
        truncate(self._history, self._applied)
        self._history, self._tentative = self._history.with_room(messages, sightings), {}
        self._applied = int(self._history.used[0])

    def _expired(self, first_live: int) -> Writes:
        deletes: Writes = {}
        left, first_live_key = self._sightings, _PREFIX + first_live.to_bytes(8)
        for key, sightings in self._chunks.items():
            left -= sightings
            if left < HORIZON and key >= first_live_key:
                break
            deletes[key] = None
        return deletes


def _views_of(batch: Prepared, timeline: Timeline) -> Array:
    return _views(batch.analysis.fingerprints, batch.documents, timeline.numbers, timeline.first_live, timeline.times)


def _views(
    prints: Fingerprints, documents: Sequence[Document], numbers: Array, first_live: Array | int, times: Array
) -> Array:
    """Returns the part of each document's view that `look` needs."""
    heads, views = evidence.heads_of(prints.evidence.spans()), np.zeros(len(prints), VIEW)
    views["number"], views["first_live"], views["sketch"] = numbers, first_live, prints.sketches[:, 0]
    views["day"], views["outlet"] = times // _DAY, heads["outlet"]
    views["page"] = np.where(heads["is_keyed"], 0, heads["thing"])
    if any(scopes := [document.scope for document in documents]):
        views["salt"] = list(map(scope_salt, scopes))
    return views


def _documents_of(lesson: Lesson) -> list[Document]:
    sides = filter(None, (lesson.earlier, lesson.later))
    return [Document(side.id, side.text, side.title, side.time, lesson.scope, outlet=side.outlet) for side in sides]


def _as_chunks(messages: Array, keys: Array) -> Writes:
    """A chunk is its count of messages in four bytes, the messages, and the keys of their sightings."""
    chunks: Writes = {}
    at = 0
    for start in range(0, len(messages), _CHUNK):
        some = messages[start : start + _CHUNK]
        end = at + int(some["size"].sum())
        key = _PREFIX + int(some["number"][-1]).to_bytes(8)
        chunks[key], at = len(some).to_bytes(4) + some.tobytes() + keys[at:end].astype("<u4").tobytes(), end
    return chunks


def _from_chunk(chunk: bytes) -> tuple[Array, Array]:
    messages = np.frombuffer(chunk, MESSAGE, int.from_bytes(chunk[:4]), 4).copy()
    return messages, np.frombuffer(chunk, "<u4", offset=4 + messages.nbytes).copy()
