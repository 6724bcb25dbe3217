"""Decides what forgetting a message removes: all that holds or quotes its text, its id or its address."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from dataclasses import replace as with_fields
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import astuple, replace

from streamdedup.compat import upgrade_records
from streamdedup.decisions.corrections import Lessons, lesson_key
from streamdedup.decisions.entries import Details, Entry
from streamdedup.decisions.log import DecisionLog, Found
from streamdedup.decisions.pages import DEAD_LETTER, NO_SCORE, NO_TIME, Edit, receipt_key, short_hashes, text_key
from streamdedup.engine.decision import Decision
from streamdedup.engine.identifiers import hash_ids, key_of
from streamdedup.errors import InputError
from streamdedup.index.changes import Changes
from streamdedup.index.index import Index
from streamdedup.index.records import Records, as_labels, number_of, record_keys
from streamdedup.index.store import Store, Writes
from streamdedup.kernels.ragged import Ragged
from streamdedup.methods.reasons import reason
from streamdedup.model import Verdict
from streamdedup.stories.ledger import Ledger

FORGOTTEN = reason("forgotten")

_NAMING_COLUMNS = "id", "address", "nearest"
_READ_AT_ONCE = 1024
# Under this prefix, the place in the input of each text that was erased. The input may hold it for longer than the
# window, so these never expire: an app that replaces this one must not index them again.
_ERASED, _PAST_ERASED = b"e", b"f"
_PLACE = re.compile(r"[\w.-]+:\d+:\d+", re.ASCII)


class Trace(NamedTuple):
    """A message that something stored holds or names. `scope` is None, and `number` and `story` are 0, if unknown.

    `name` is the id, address or source that it was asked for by.
    """

    id: str
    source: str
    scope: str | None = None
    number: int = 0
    story: int = 0
    name: str = ""


@dataclass(frozen=True)
class Forgetter:
    """Reads the store, and changes nothing."""

    index: Index
    log: DecisionLog
    ledger: Ledger
    lessons: Lessons

    def trace(self, wanted: Collection[str], scope: str | None) -> list[Trace]:
        """Finds the messages whose id, address or source is `wanted`. It reads the whole store.

        Raises `InputError` if a `scope` is given, and one of them was stored without its scope.
        """
        logged = list(self._in_log(wanted))[::-1]
        # A message that was asked for by its address is known elsewhere by its id.
        named = {each.id: each.name for each in logged if each.name != each.source} | {name: name for name in wanted}
        traces = logged + list(self._in_records(named, scope, {each.number for each in logged}))
        for story, its_scope, mention in self.ledger.mentions():
            if name := named.get(mention.id) or named.get(mention.source):
                traces.append(Trace(mention.id, mention.source, its_scope, story=story, name=name))
        for lesson in self.lessons.all:
            for side in filter(None, [lesson.later, lesson.earlier]):
                if name := named.get(side.id) or named.get(side.source):
                    traces.append(Trace(side.id, side.source, lesson.scope, name=name))
        return [each for each in dict.fromkeys(traces) if scope is None or each.scope in (scope, None)]

    def forget(self, traces: Collection[Trace]) -> Decision:
        """Removes each message's record, text and entry, and takes it out of stories, corrections and other entries.

        Its withheld copies lose their titles and texts too, since those are all but the same. Counts stay as they are.
        """
        numbers, stories = {each.number for each in traces} - {0}, {each.story for each in traces} - {0}
        names = {(each.id, each.source, each.scope) for each in traces}
        own: list[Found] = []
        others: list[Found] = []
        # A repeat that renewed a message is stored with that one's id, and logged with its own.
        renewing = filter(None, map(self.log.at_number, numbers))
        for found in self._related({each.id for each in traces} | {entry.verdict.id for entry in renewing}):
            entry = found.entry
            is_own = numbers.intersection(_own_numbers(entry)) or (entry.verdict.id, entry.source, entry.scope) in names
            (own if is_own else others).append(found)
        for entry, _ in own:
            numbers.update(_own_numbers(entry))
            names.add((entry.verdict.id, entry.source, entry.scope))
            stories.update(int(each.story, 16) for each in (entry.verdict, entry.judged) if each.story)

        def is_named(id: str, source: str, scope: str) -> bool:
            return (id, source, scope) in names or (id, source, None) in names

        writes: Writes = {text_key(number): None for number in numbers}
        for each in (each for each in traces if each.name):
            writes |= {receipt_key(self.index.head.last_number, each.name, scope): b"" for scope in (each.scope, None)}
        edits, renewals, sources = [], set[int](), {source for _, source, _ in names}
        for found in (found for found in others if found.entry.details.nearest in numbers):
            entry = found.entry
            edits.append(_without_nearest(found, writes))
            if entry.correction:
                writes[lesson_key(entry.scope, entry.verdict.id, entry.source)] = None
            if entry.verdict.is_duplicate:
                sources.add(entry.source)
                stories.add(int(entry.verdict.story or "0", 16))
                renewals.update(_own_numbers(entry))  # A repeat that renews the window indexes its original again.
        writes |= {_ERASED + source.encode(): b"" for source in sources if _PLACE.fullmatch(source)}
        self.log.pages.rewrite([*edits, *map(_erased, own)], writes)
        for lesson in self.lessons.all:
            if any(side and is_named(side.id, side.source, lesson.scope) for side in (lesson.later, lesson.earlier)):
                writes[lesson.key] = None
        records = self.ledger.forget(stories, is_named, writes)
        clock = self.index.clock
        nothing = Changes.without_documents(clock.time, self.index.head.last_number, clock.encode())
        return Decision([], with_fields(nothing, forgotten=sorted(numbers | renewals), writes=writes), records)

    def _related(self, ids: Collection[str]) -> Iterator[Found]:
        """Yields the entries that may have one of these as their id, their address or the id of their nearest."""
        hashes = short_hashes(hash_ids(list(ids)))
        return self.log.find(lambda rows: np.any([np.isin(rows[name], hashes) for name in _NAMING_COLUMNS], axis=0))

    def _in_log(self, wanted: Collection[str]) -> Iterator[Trace]:
        ids = {each.judged[0] for each in self.log.pages.all_details() if each.judged and each.source in wanted}
        names = dict(zip(hash_ids(list(wanted)).tolist(), wanted, strict=True))
        for entry, _ in self._related({*wanted, *ids}):
            judged = entry.judged
            own_id, address, nearest = hash_ids([judged.id, entry.url or judged.id, judged.nearest or ""]).tolist()
            if name := entry.source if entry.source in wanted else names.get(own_id) or names.get(address):
                yield Trace(judged.id, entry.source, entry.scope, next(_own_numbers(entry), 0), name=name)
            number = entry.details.nearest
            if judged.nearest and nearest in names and number < self.index.clock.first_live:
                yield Trace(judged.nearest, judged.original_source or "", entry.scope, number, name=names[nearest])

    def _in_records(self, named: Mapping[str, str], scope: str | None, logged: Collection[int]) -> Iterator[Trace]:
        """Finds the documents that the log does not know of, such as those from before there was one."""
        start, end = record_keys([self.index.clock.first_live, self.index.head.last_number + 1])
        while stored := self.index.store.items_between(start, end, _READ_AT_ONCE):
            start, numbers = stored[-1][0] + b"\0", [number_of(key) for key, _ in stored]
            packed = upgrade_records([record for _, record in stored], numbers, hash_ids)
            records = Records.of(Ragged.of_bytes(packed).spans())
            for row, (id, source) in enumerate(zip(as_labels(records.ids), as_labels(records.sources), strict=True)):
                number, name = numbers[row], named.get(id) or named.get(source)
                if not name or number in logged:
                    continue
                if scope is not None and packed[row] != stored[row][1]:
                    raise InputError(f"{id!r} was stored with no scope; leave --scope out, and name it as {source!r}")
                if scope is None or number in self.index.numbers_under(key_of(id, scope)):
                    yield Trace(id, source, scope, number, int(records.heads["story"][row]), name)


def erased_in(store: Store) -> set[str]:
    """Returns the sources of all the messages whose texts were erased."""
    return erased_among(key for key, _ in store.items_between(_ERASED, _PAST_ERASED, 1 << 62))


def erased_among(keys: Iterable[bytes]) -> set[str]:
    """Does as `erased_in` for the keys of some writes."""
    return {key[len(_ERASED) :].decode() for key in keys if _ERASED <= key < _PAST_ERASED}


def _own_numbers(entry: Entry) -> Iterator[int]:
    if entry.verdict.verdict != "dead-letter":  # Its number is that of a document next to it.
        yield entry.number
    yield from entry.details.renumbered


def _erased(found: Found) -> Edit:
    """Keeps only the entry's place in the log."""
    row = np.zeros_like(found.row)
    for column in ("number", "serial", "slot"):
        row[column] = found.row[column]
    row["verdict"], row["time"], row["score"] = DEAD_LETTER, NO_TIME, NO_SCORE
    return Edit(row, "", Details([], "", "", "", "", "", 0, 0, 0))


def _without_nearest(found: Found, writes: Writes) -> Edit:
    entry, row = found

    def scrubbed(fields: list[Any]) -> list[Any]:
        gone = dict.fromkeys(["duplicate_of", "updates", "nearest", "original_source", "changes"])
        return list(astuple(replace(Verdict(*fields), reason=FORGOTTEN, **gone)))

    old, row["nearest"] = entry.details, 0
    details = replace(old, nearest=0, judged=scrubbed(old.judged), corrected=old.corrected and scrubbed(old.corrected))
    if not entry.verdict.is_duplicate:
        return Edit(row, entry.title, details)
    writes |= {text_key(number): None for number in _own_numbers(entry)}
    return Edit(row, "", replace(details, text=0))
