"""Answers questions from the decision log. A query runs over the columns with NumPy, and decodes only its results."""

import functools
import re
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np

from streamdedup.decisions.entries import Details, Entry, Page, Query, Text
from streamdedup.decisions.pages import (
    DEAD_LETTER,
    DUPLICATE,
    FULL_SCORE,
    NO_SCORE,
    NO_TIME,
    ROW,
    TITLES,
    UNIQUE,
    VERDICTS,
    Hit,
    Pages,
    Stretch,
    Titles,
    page_name,
    short_hashes,
    text_key,
)
from streamdedup.decisions.title_search import has_words, may_have_words
from streamdedup.errors import InputError
from streamdedup.index.index import Index
from streamdedup.index.records import Records
from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import Ragged
from streamdedup.model import Outcome, Verdict
from streamdedup.stories.outlets import hash_outlet, hash_text

# Counts look at no more than this many of the newest entries, so that they take a bounded time on any feed.
_MOST_COUNTED = 2_000_000
_CURSOR = re.compile("[0-9a-f]{44}")
_READ_AT_ONCE = 64
_ALL_BITS = (1 << 64) - 1

Select = Callable[[Stretch], Array]  # Tells which rows are wanted.


class Found(NamedTuple):
    """An entry, and the row that it is stored as, in an array of one."""

    entry: Entry
    row: Array


class DecisionLog:
    """Queries the decision log, from any thread. Every method blocks on RocksDB, and may raise `StateError`.

    `hash_ids` is the index's hash of ids and addresses, `text_of` reads a record's evidence, and `threshold` is the
    least score of a copy. `lock` is the one that is held while the store is written.
    """

    def __init__(
        self,
        index: Index,
        lock: threading.Lock,
        hash_ids: Callable[[list[str]], Array],
        text_of: Callable[[bytes], tuple[str, str] | None],
        threshold: float,
    ) -> None:
        self.pages = Pages(index.store, lock)
        self._index, self._lock, self._hash_ids, self._text_of = index, lock, hash_ids, text_of
        self._threshold = round(threshold * FULL_SCORE)

    def search(self, query: Query) -> Page:
        """Returns one page of results. Raises `InputError` if `query.after` is not a cursor."""
        if query.after is not None and not _CURSOR.fullmatch(query.after):
            raise InputError("after must be the `next` of an earlier page")
        found = (
            self._by_doubt(query) if query.order == "doubt" else self._read(self._newest_first(query), query.limit + 1)
        )
        entries = (entry for entry, _ in found if self._confirms(query, entry))
        messages = list(islice(entries, query.limit + 1))
        return Page.merged([Page(messages, None)], query.limit)

    def find(self, select: Select) -> Iterator[Found]:
        """Yields the entries whose rows `select` wants, newest first."""
        first_live = self._index.clock.first_live
        for stretch in self.pages.stretches(first_live):
            rows = np.flatnonzero(select(stretch) & (stretch.is_from(first_live)))
            yield from self._read(stretch.hit(at) for at in rows[::-1].tolist())

    def with_ids(self, ids: Collection[str]) -> Iterator[Found]:
        """Yields the entries that may have one of these as their id or address, newest first."""
        hashes = short_hashes(self._hash_ids(list(ids)))
        return self.find(lambda rows: np.isin(rows["id"], hashes) | np.isin(rows["address"], hashes))

    def copies_of(self, ids: Collection[str], numbers: Collection[int]) -> list[Entry]:
        """Returns the duplicates of the documents that have these ids and numbers, oldest first."""
        hashes = short_hashes(self._hash_ids(list(ids)))
        found = self.find(lambda rows: np.isin(rows["nearest"], hashes) & (rows["verdict"] == DUPLICATE))
        return [entry for entry, _ in found if entry.details.nearest in numbers][::-1]

    def at_number(self, number: int) -> Entry | None:
        """Returns the entry of the document that the clock gave this number, if it is in the log."""
        for stretch in self.pages.stretches(number, page_name(number, _ALL_BITS)):
            rows = np.flatnonzero((stretch["number"] == number) & (stretch["verdict"] != DEAD_LETTER))
            for found in self._read(stretch.hit(at) for at in rows.tolist()):
                return found.entry
        return None

    def select(self, query: Query) -> "Selection":
        """Returns the query's results, to be counted. It goes by the columns alone, so `q` and `source` are ignored."""
        return Selection(self.pages, list(self._counted(query))[::-1])

    def busiest_stories(self, first_number: int, scope: str | None, limit: int) -> list[tuple[int, int]]:
        """Returns the stories that have drawn the most messages since that number, each with how many.

        It leaves out a story whose only message in that time is the one that opened it.
        """
        stories, joined = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)]
        for stretch, rows in self._counted(Query(scope=scope), first_number):
            verdicts, versions, its = (stretch[name][rows] for name in ("verdict", "version", "story"))
            stories.append(its[verdicts != DEAD_LETTER])
            joined.append(its[(verdicts != DEAD_LETTER) & ((verdicts != UNIQUE) | (versions > 1))])
        everything, candidates = np.sort(np.concatenate(stories)), np.sort(np.concatenate(joined))
        candidates = candidates[np.diff(candidates, prepend=~candidates[:1]) != 0]
        counts = everything.searchsorted(candidates, "right") - everything.searchsorted(candidates)
        best = (-counts).argsort(kind="stable")[:limit]
        return list(zip(candidates[best].tolist(), counts[best].tolist(), strict=True))

    def headings(self, stories: Collection[int]) -> dict[int, str]:
        """Returns the title of each story's newest entry."""
        headings: dict[int, str] = {}
        for stretch, live in self._counted(Query()) if stories else ():
            of_rows = stretch["story"][live]
            for story in set(stories) - headings.keys():
                for at in live[of_rows == np.uint64(story)][-1:].tolist():
                    [found] = _read(self.pages, [stretch.hit(at)])
                    headings[story] = found.entry.title if found else ""
            if len(headings) == len(stories):
                break
        return headings

    def texts(self, entry: Entry) -> tuple[Text | None, Text | None]:
        """Returns a message's text, and that of its original or nearest message.

        One is None if it has expired or was forgotten, or if the method stores no text.
        """
        return self.text_at(entry.details.text), self.text_at(entry.details.nearest)

    def text_at(self, number: int) -> Text | None:
        if not (record := self.record_at(number)):
            return None
        text = self._text_of(Records.of(Ragged.of_bytes([record]).spans()).evidence.to_bytes()[0])
        return Text(*text) if text else None

    def record_at(self, number: int) -> bytes:
        """Returns the record that the index or the log holds under a number, or nothing."""
        if not number or number < self._index.clock.first_live:
            return b""
        with self._lock:
            return self._index.records([number])[0] or self._index.store.get([text_key(number)])[0] or b""

    def _filtered(self, query: Query, first_number: int = 0, through: bytes | None = None) -> Iterator["_Rows"]:
        """Yields, newest first, each stretch and those of its rows that the columns let through. It ignores `q`."""
        first_number = max(first_number, self._index.clock.first_live)
        equal: dict[str, int] = {}
        if query.verdict is not None:
            equal["verdict"] = VERDICTS.index(query.verdict)
        if query.story is not None:
            if not re.fullmatch("[0-9a-f]{16}", query.story):
                return
            equal["story"] = int(query.story, 16)
        if query.scope is not None:
            equal["scope"] = scope_hash(query.scope)
        if query.outlet is not None:
            equal["outlet"] = outlet_hash(query.outlet)
        id_hash = None if query.id is None else short_hashes(self._hash_ids([query.id])).item()

        for stretch in self.pages.stretches(first_number, through):
            is_wanted = stretch.is_from(first_number)
            for column, value in equal.items():
                is_wanted &= stretch.equals(column, value)
            if id_hash is not None:
                is_wanted &= stretch.equals("id", id_hash) | stretch.equals("address", id_hash)
            if query.since is not None:
                is_wanted &= stretch["time"] >= max(query.since, NO_TIME + 1)
            if query.until is not None:
                is_wanted &= (stretch["time"] < query.until) & (stretch["time"] != NO_TIME)
            yield stretch, np.flatnonzero(is_wanted)

    def _counted(self, query: Query, first_number: int = 0) -> Iterator["_Rows"]:
        seen = 0
        for stretch, rows in self._filtered(query, first_number):
            yield stretch, rows
            if (seen := seen + len(stretch)) >= _MOST_COUNTED:
                return

    def _newest_first(self, query: Query) -> Iterator[Hit]:
        through = page_name(*_place_in(query.after)[1:]) if query.after else None
        for stretch, rows in self._filtered(query, through=through):
            if query.after:
                rows = rows[_is_from(stretch, rows, np.zeros(len(rows), np.int64), query.after)]
            rows = rows[may_have_words(stretch, rows, query)]
            yield from (stretch.hit(at) for at in rows[::-1].tolist())

    def _by_doubt(self, query: Query) -> Iterator[Found]:
        """Yields the entries whose scores are nearest the threshold first. Each further round scans the log again."""
        after, wanted, repeated = query.after, query.limit + 8, 0
        while True:
            best = self._least_sure(query, after, wanted)
            yield from filter(None, _read(self.pages, best[repeated:]))
            if len(best) < wanted:
                return
            last = best[-1].row[0]
            after = _cursor(best[-1].rank, int(last["number"]), int(last["serial"]), 0)
            wanted, repeated = 4 * wanted, 1  # The next round begins with the last hit of this one.

    def _least_sure(self, query: Query, after: str | None, count: int) -> list[Hit]:
        """Returns the hits whose scores are nearest the threshold, from the cursor on. A tie goes to the newer."""
        stretches: dict[int, Stretch] = {}
        best = np.empty((0, 3), np.int64)  # The rank, stretch and row of each.
        for place, (stretch, rows) in enumerate(self._filtered(query)):
            scores = stretch["score"][rows].astype(np.int32)
            ranks = np.where(scores == NO_SCORE, NO_SCORE, np.abs(scores - self._threshold))
            if len(best) == count:
                rows, ranks = rows[ranks < best[-1, 0]], ranks[ranks < best[-1, 0]]
            if after:
                is_later = _is_from(stretch, rows, ranks, after)
                rows, ranks = rows[is_later], ranks[is_later]
            new = np.c_[ranks, np.full(len(rows), place), rows][may_have_words(stretch, rows, query)]
            best = np.concatenate([best, new[::-1]])
            best = best[best[:, 0].argsort(kind="stable")[:count]]
            stretches[place] = stretch
            stretches = {each: stretches[each] for each in np.unique(best[:, 1]).tolist()}
        return [stretches[place].hit(at, rank) for rank, place, at in best.tolist()]

    def _read(self, hits: Iterator[Hit], at_once: int = _READ_AT_ONCE) -> Iterator[Found]:
        while some := list(islice(hits, at_once)):
            yield from filter(None, _read(self.pages, some))

    def _confirms(self, query: Query, entry: Entry) -> bool:
        """Checks an entry against the filters that the columns cannot settle: they hold only a hash, or no value."""
        if query.id is not None:
            wanted, *its = self._hash_ids([query.id, entry.verdict.id, entry.url or entry.verdict.id]).tolist()
            if wanted not in its:
                return False
        return (
            entry.cursor > (query.after or "")
            and query.scope in (None, entry.scope)
            and query.source in (None, entry.source)
            and (query.outlet is None or hash_outlet(query.outlet) == hash_outlet(entry.outlet))
            and has_words(entry.title, query)
        )


_Rows = tuple[Stretch, Array]


class Selection:
    """The rows that a query's filters let through, oldest first. One pass over the log serves many counts."""

    def __init__(self, pages: Pages, parts: list[_Rows]) -> None:
        self._pages, self._parts = pages, parts

    def with_verdict(self, verdict: Outcome) -> "Selection":
        code = VERDICTS.index(verdict)
        parts = [(stretch, rows[stretch["verdict"][rows] == code]) for stretch, rows in self._parts]
        return Selection(self._pages, parts)

    def times(self) -> Array:
        """Returns the times of the entries that have one."""
        times = self._column("time")
        known: Array = times[times != NO_TIME]
        return known

    def last(self, count: int) -> list[Entry]:
        """Returns the newest entries, oldest first."""
        total = sum(len(rows) for _, rows in self._parts)
        return [found.entry for found in self._read(np.arange(max(total - count, 0), total)) if found]

    def count_by(self, column: Literal["outlet", "scope", "version"], limit: int = 500) -> list[tuple[int, Entry]]:
        """Counts the entries by one column. Returns each count, the largest first, with its earliest entry."""
        _, firsts, counts = np.unique(self._column(column), return_index=True, return_counts=True)
        chosen = np.lexsort((firsts, -counts))[:limit]
        counted = zip(counts[chosen].tolist(), self._read(firsts[chosen]), strict=True)
        return [(count, found.entry) for count, found in counted if found]

    def _column(self, name: str) -> Array:
        return np.concatenate([np.empty(0, ROW[name]), *(stretch[name][rows] for stretch, rows in self._parts)])

    def _read(self, places: Array) -> list[Found | None]:
        starts = np.cumsum([0, *(len(rows) for _, rows in self._parts)])
        hits = []
        for place, part in zip(places, starts.searchsorted(places, "right") - 1, strict=True):
            stretch, rows = self._parts[part]
            hits.append(stretch.hit(int(rows[place - starts[part]])))
        return _read(self._pages, hits)


def _read(pages: Pages, hits: Sequence[Hit]) -> list[Found | None]:
    """Returns each hit's entry, or None for one that has been forgotten or has just expired."""
    details = pages.details(np.frombuffer(b"".join([hit.row.tobytes() for hit in hits]), ROW))
    places_by_page: dict[bytes, list[int]] = {}
    for place, hit in enumerate(hits):
        places_by_page.setdefault(hit.page, []).append(place)

    found: list[Found | None] = [None] * len(hits)
    for page, places in places_by_page.items():
        [value] = hits[places[0]].get([TITLES + page])
        if not value:
            continue
        bounds = Titles.decode(value).bounds()
        for place in places:
            hit, its = hits[place], details[place]
            if its and its.judged:
                title = value[bounds[hit.place] : bounds[hit.place + 1] - 1].decode()
                found[place] = Found(entry_of(hit.row[0], title, its, hit.rank), hit.row)
    return found


def entry_of(row: Any, title: str, details: Details, rank: int = 0) -> Entry:
    number, serial, time = int(row["number"]), int(row["serial"]), int(row["time"])
    return Entry(
        verdict=Verdict(*(details.corrected or details.judged)),
        title=title,
        outlet=details.outlet,
        url=details.url,
        scope=details.scope,
        time=None if time == NO_TIME else time,
        source=details.source,
        correction=details.correction,
        cursor=_cursor(rank, number, serial, int(row["id"] ^ row["scope"])),
        number=number,
        serial=serial,
        details=details,
    )


@functools.lru_cache(maxsize=1 << 14)
def scope_hash(scope: str) -> int:
    return hash_text(scope) >> 32


@functools.lru_cache(maxsize=1 << 14)
def outlet_hash(outlet: str) -> int:
    return hash_outlet(outlet) >> 32


def _cursor(rank: int, number: int, serial: int, tie_break: int) -> str:
    """Sorts by rank, and then newest first. Only entries of different shards can need the `tie_break`."""
    return f"{rank:04x}{_ALL_BITS - number:016x}{_ALL_BITS - serial:016x}{tie_break:08x}"


def _place_in(cursor: str) -> tuple[int, int, int]:
    """Returns a cursor's rank, number and serial."""
    return int(cursor[:4], 16), _ALL_BITS - int(cursor[4:20], 16), _ALL_BITS - int(cursor[20:36], 16)


def _is_from(stretch: Stretch, rows: Array, ranks: Array, cursor: str) -> Array:
    """Tells which of these rows come at or after the cursor."""
    rank, number, serial = _place_in(cursor)
    is_from: Array = ranks > rank
    if (is_tied := ranks == rank).any():
        numbers, serials = stretch["number"][rows], stretch["serial"][rows]
        is_from |= is_tied & ((numbers < number) | ((numbers == number) & (serials <= serial)))
    return is_from
