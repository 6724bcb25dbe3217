"""The story table: a running tally for each story in the window, from which its record is made."""

import functools
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import compress, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamdedup.index.packing import pack, pack_each
from streamdedup.index.store import Store, Writes
from streamdedup.kernels.jit import Array
from streamdedup.model import Document, Verdict
from streamdedup.stories.links import Links, RecordUpdate
from streamdedup.stories.outlets import add_outlet, count_outlets, hash_outlet
from streamdedup.stories.record import Mention, StoryRecord, story_name
from streamdedup.stories.settings import LONGEST
from streamdedup.stories.table import ExpiringTable

LONGEST_TITLE = 160
_LONGEST_OUTLET = 160
_LONGEST_LABEL = 2048
_NAMED_OUTLETS = 10
_READ_AT_ONCE = 1024


class Member(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """What a tally keeps of one message. `length` is that of its text."""

    id: str
    outlet: str
    time: int | None
    source: str
    length: int

    def mention(self) -> Mention:
        return Mention(self.id, self.outlet, self.time, self.source)


def member(id: str, outlet: str, time: int, source: str, length: int) -> Member:
    """Cuts the labels to a bounded length. `time` is -1 if unknown."""
    known_time = None if time == -1 else time
    return Member(id[:_LONGEST_LABEL], outlet[:_LONGEST_OUTLET], known_time, source[:_LONGEST_LABEL], length)


class Move(NamedTuple):
    """A correction has changed a message's verdict from `before` to `after`. It took the document number `number`."""

    message: Member
    scope: str
    title: str
    before: Verdict
    after: Verdict
    number: int


class Tally(msgspec.Struct, array_like=True, gc=False):
    """The counts behind one story's record. Its size is bounded, however many messages it has counted.

    Most stories have one message, so `latest` and `longest` are None until a second is counted.
    """

    scope: str
    first: Member
    latest: Member | None = None
    longest: Member | None = None
    title: str = ""
    version: int = 0
    messages: int = 0
    copies: int = 0
    outlet_names: list[str] = []
    outlet_sketch: list[int] = []
    preferred: Member | None = None  # The first message of the outlet that `--prefer` ranks highest.

    def count(self, message: Member, is_unique: bool, version: int, title: str) -> None:
        """Adds a message. Of two with the same time the earlier to arrive is `first`, and the later is `latest`."""
        self.messages += 1
        if not is_unique:
            self.copies += 1
        if version > self.version:
            self.version = version
        if not self.title:
            self.title = title[:LONGEST_TITLE]
        is_new_outlet = message.outlet and add_outlet(self.outlet_sketch, message.outlet)
        if is_new_outlet and len(self.outlet_names) < _NAMED_OUTLETS:
            self.outlet_names.append(message.outlet)
        if message is not self.first:
            self._rank(message)

    def uncount(self, message: Member, is_unique: bool) -> None:
        """Takes a message out.

        The sketch has no count for each outlet, so the outlet is removed only if every message has a different one.
        """
        if len(self.outlet_sketch) == self.messages and (hashed := hash_outlet(message.outlet)) in self.outlet_sketch:
            self.outlet_sketch.remove(hashed)
            self.outlet_names = [name for name in self.outlet_names if hash_outlet(name) != hashed]
        self.messages -= 1
        if not is_unique:
            self.copies = max(self.copies - 1, 0)
        self.replace_members(lambda each: None if (each.id, each.source) == (message.id, message.source) else each)

    def replace_members(self, replacement: Callable[[Member], Member | None]) -> None:
        """Applies `replacement` to each named message. Where it returns None, the first message stands in."""
        first, self.latest, self.longest, self.preferred = (each and replacement(each) for each in self.members())
        self.first = first or self.longest or self.latest or self.first

    def members(self) -> tuple[Member | None, ...]:
        return self.first, self.latest, self.longest, self.preferred

    def _rank(self, message: Member) -> None:
        """A message with no time is `first` or `latest` only among others with none."""
        latest, longest = self.latest or self.first, self.longest or self.first
        is_later = latest.time is None or (message.time is not None and message.time >= latest.time)
        self.latest = message if is_later else latest
        self.longest = message if message.length > longest.length else longest
        if message.time is not None and (self.first.time is None or message.time < self.first.time):
            self.first = message


_decode = msgspec.msgpack.Decoder(Tally).decode


class Ledger:
    """Keeps each story's tally until its last message, unique or not, has expired. Any thread may call it."""

    def __init__(self, store: Store, prefer: Sequence[str]) -> None:
        self.table = ExpiringTable(store, b"t")
        self._has_best, self._prefers_longest = bool(prefer), LONGEST in prefer
        outlets = [hash_outlet(name) for name in prefer if name != LONGEST]
        self._outlet_ranks = {outlet: outlets.index(outlet) for outlet in outlets}

    def count(
        self,
        links: Links,
        documents: Sequence[Document],
        outlets: Sequence[str],
        lengths: Sequence[int],
        stories: Array,
        versions: Array,
        writes: Writes,
    ) -> Sequence[RecordUpdate]:
        """Adds the batch's changes to `writes`. Returns tombstones, and the record of each story in the batch."""
        stored = self.table.get(set(stories.tolist()))
        times = links.times.tolist()
        messages = list(
            map(
                Member,
                [document.id[:_LONGEST_LABEL] for document in documents],
                [outlet[:_LONGEST_OUTLET] for outlet in outlets],
                [None if time == -1 else time for time in times] if -1 in times else times,
                [document.source[:_LONGEST_LABEL] for document in documents],
                lengths,
            )
        )

        # Most messages open a story, so those are done together. Such a row is the first of its story in the batch.
        is_opening = np.zeros(len(stories), np.bool_)
        is_opening[np.unique(stories, return_index=True)[1]] = True
        is_opening &= links.is_unique & (versions == 1) & ~np.isin(stories, np.array(list(stored), np.uint64))
        opening, opened = is_opening.tolist(), stories[is_opening].tolist()
        firsts = _new_tallies(list(compress(documents, opening)), list(compress(messages, opening)))
        tallies = dict(zip(opened, firsts, strict=True))
        stamps = dict(zip(opened, links.numbers[is_opening].tolist(), strict=True))
        for story, (stamp, value) in stored.items():
            stamps[story], tallies[story] = stamp, _decode(value)

        others = np.flatnonzero(~is_opening)
        columns = stories, versions, links.numbers, links.first_live, links.is_unique
        rows = zip(others.tolist(), *(column[others].tolist() for column in columns), strict=True)
        for tally in firsts if self._outlet_ranks else ():
            self._offer(tally, tally.first)
        for row, story, version, number, first_live, is_unique in rows:
            document, message = documents[row], messages[row]
            if stamps.get(story, -1) < first_live:
                tallies[story] = _late_tally(links, row, document.scope, message, version - is_unique)
            tallies[story].count(message, is_unique, version, document.title)
            stamps[story] = number
            if self._outlet_ranks:
                self._offer(tallies[story], message)

        entries = dict(zip(tallies, zip(stamps.values(), pack_each(tallies.values()), strict=True), strict=True))
        return _Updates(self, self.table.update(entries, links.first_live_after, writes), tallies)

    def move(self, moves: Sequence[Move], first_live: int, writes: Writes) -> Sequence[RecordUpdate]:
        """Adds to `writes` what corrections do to stories, and returns their records. A story left empty ends."""
        named = {int(each.story, 16) for move in moves for each in (move.before, move.after) if each.story}
        stored = {story: entry for story, entry in self.table.get(named).items() if entry[0] >= first_live}
        tallies = {story: _decode(value) for story, (_, value) in stored.items()}
        renewed: dict[int, int] = {}
        for message, scope, title, before, after, number in moves:
            left, joined = int(before.story or "0", 16), int(after.story or "0", 16)
            if left in tallies:
                tallies[left].uncount(message, not before.is_duplicate)
            if joined not in tallies or not tallies[joined].messages:
                tallies[joined] = Tally(scope[:_LONGEST_LABEL], message)
            tallies[joined].count(message, not after.is_duplicate, after.version or 1, title)
            self._offer(tallies[joined], message)
            renewed[joined] = number

        ended = [story for story, tally in tallies.items() if not tally.messages]
        for story in ended:
            del tallies[story]
            self.table.delete(story, writes)
        for story in tallies.keys() - renewed.keys():
            self.table.replace(story, (stored[story][0], pack(tallies[story])), writes)
        entries = {story: (stamp, pack(tallies[story])) for story, stamp in renewed.items() if story in tallies}
        self.table.update(entries, 0, writes)  # Expiry is left to batches.
        return _Updates(self, ended, tallies)

    def forget(
        self, stories: Collection[int], is_named: Callable[[str, str, str], bool], writes: Writes
    ) -> Sequence[RecordUpdate]:
        """Erases each story's title, and the id and source of each message for which `is_named(id, source, scope)`.

        Copies and updates tend to share a title, so it is erased whichever message it came from. The counts stay.
        """
        tallies = {}
        for story, (stamp, value) in self.table.get(stories).items():
            tally = _decode(value)
            tally.title = ""
            gone = [each for each in tally.members() if each and is_named(each.id, each.source, tally.scope)]
            blanks = {each: Member("", each.outlet, each.time, "", each.length) for each in gone}
            tally.replace_members(lambda each: blanks.get(each, each))  # noqa: B023 - It is called at once.
            if pack(tally) != value:
                tallies[story] = tally
                self.table.replace(story, (stamp, pack(tally)), writes)
        return _Updates(self, [], tallies)

    def mentions(self) -> Iterator[tuple[int, str, Member]]:
        """Yields the story, the scope and the message, for each message that a stored tally names."""
        for story, (_, value) in self.table.items(read_at_once=_READ_AT_ONCE):
            tally = _decode(value)
            yield from ((story, tally.scope, each) for each in tally.members() if each)

    def read(self, stories: Collection[int], first_live: int) -> dict[int, StoryRecord]:
        """Returns the records of those of these stories that are in the window."""
        live = ((story, value) for story, (stamp, value) in self.table.get(stories).items() if stamp >= first_live)
        return {story: self.record_of(story, _decode(value)) for story, value in live}

    def read_all(self, first_live: int) -> Iterator[StoryRecord]:
        """Yields the record of every story in the window, in the order of their ids."""
        for story, (stamp, value) in self.table.items(read_at_once=_READ_AT_ONCE):
            if stamp >= first_live:
                yield self.record_of(story, _decode(value))

    def record_of(self, story: int, tally: Tally) -> StoryRecord:
        first = tally.first.mention()
        return StoryRecord(
            story=story_name(story),
            scope=tally.scope,
            title=tally.title,
            messages=tally.messages,
            copies=tally.copies,
            outlets=min(count_outlets(tally.outlet_sketch), tally.messages),  # A large count is an estimate.
            outlet_names=tally.outlet_names,
            first=first,
            latest=tally.latest.mention() if tally.latest else first,
            longest=tally.longest.mention() if tally.longest else first,
            version=tally.version,
            best=self._best(tally).mention() if self._has_best else None,
        )

    def _best(self, tally: Tally) -> Member:
        if tally.preferred and hash_outlet(tally.preferred.outlet) in self._outlet_ranks:
            return tally.preferred
        return (tally.longest or tally.first) if self._prefers_longest else tally.first

    def _offer(self, tally: Tally, message: Member) -> None:
        """Makes the message the story's preferred one, if its outlet comes earlier in `--prefer` than that one's."""
        ranks, unranked = self._outlet_ranks, sys.maxsize
        held = ranks.get(hash_outlet(tally.preferred.outlet), unranked) if tally.preferred else unranked
        if ranks.get(hash_outlet(message.outlet), unranked) < held:
            tally.preferred = message


def _new_tallies(documents: Sequence[Document], messages: Sequence[Member]) -> list[Tally]:
    """Returns the tallies of stories that have only their first message."""
    scopes = [document.scope[:_LONGEST_LABEL] for document in documents]
    titles = [document.title[:LONGEST_TITLE] for document in documents]
    names = [[message.outlet] if message.outlet else [] for message in messages]
    sketches = [[hash_outlet(message.outlet)] if message.outlet else [] for message in messages]
    none, one = repeat(None), repeat(1)
    return list(map(Tally, scopes, messages, none, none, titles, one, one, repeat(0), names, sketches))


def _late_tally(links: Links, row: int, scope: str, message: Member, earlier_versions: int) -> Tally:
    """Starts the tally of a story that has no live one. `message` is yet to be counted.

    If the story began under a release which kept none, only its `earlier_versions` can be counted after the fact.
    The message that this one is linked to then stands as its first.
    """
    first = message
    if earlier_versions and links.linked_versions[row]:
        id, source, time = links.describe_linked(row)
        first = member(id, "", time, source, 0)
    return Tally(scope[:_LONGEST_LABEL], first, messages=earlier_versions)


class _Updates(Sequence[RecordUpdate]):
    """Tombstones, and then records. Their JSON is made only if it is read, since most apps have no story topic."""

    def __init__(self, ledger: Ledger, ended: Sequence[int], tallies: Mapping[int, Tally]) -> None:
        self._ledger, self._ended, self._tallies = ledger, ended, tallies

    def __len__(self) -> int:
        return len(self._ended) + len(self._tallies)

    def __getitem__(self, at: Any) -> Any:
        return self._updates[at]

    def __iter__(self) -> Iterator[RecordUpdate]:
        return iter(self._updates)

    @functools.cached_property
    def _updates(self) -> list[RecordUpdate]:
        records = [self._ledger.record_of(story, tally) for story, tally in self._tallies.items()]
        tombstones: list[RecordUpdate] = [(story_name(story), None) for story in self._ended]
        return tombstones + [(record.story, pack(record, msgspec.json.encode)) for record in records]
