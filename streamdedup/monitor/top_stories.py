"""The stories that drew the most messages in the past hour and the past day, for the status page."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct

from streamdedup.model import Document, Reading, Verdict
from streamdedup.monitor.activity import LONGEST_TEXT, SHOWN_ROWS, shortened
from streamdedup.stories.links import RecordUpdate
from streamdedup.stories.outlets import outlet_of
from streamdedup.stories.record import Mention, StoryRecord, decode_record

HOUR = 3600
DAY = 24 * HOUR
MOST_STORIES = 4000
# Without a story's record, its outlets are counted by name, and only this far.
MOST_OUTLETS = 250
MOST_SCOPES_LISTED = 500
# Messages are counted in slots of five minutes, which are merged into hours as they age.
_SLOT_SECONDS = 300
_SLOTS_IN_HOUR = HOUR // _SLOT_SECONDS
_MOST_SINGLES = 10_000


class _Story(Struct, gc=False):
    """`slots` counts messages by when they were committed. `outlet_names` is None once a record gives the count."""

    scope: str
    title: str
    first: Mention
    outlet_names: set[str] | None
    slots: dict[int, int]
    messages: int = 0
    copies: int = 0
    outlets: int = 0
    slot_of_last_record: int | None = None

    def messages_since(self, first_slot: int) -> int:
        total = 0
        for slot, count in self.slots.items():
            if slot >= first_slot:
                total += count
        return total

    def add(self, outlet: str, slot: int) -> None:
        self.messages += 1
        self.slots[slot] = self.slots.get(slot, 0) + 1
        if outlet and self.outlet_names is not None and self.outlets < MOST_OUTLETS:
            self.outlet_names.add(outlet[:LONGEST_TEXT])
            self.outlets = len(self.outlet_names)

    def take_record(self, record: StoryRecord, now: float) -> None:
        if record.messages > self.messages:
            self._add_unseen(record, now)
        self.messages, self.copies, self.outlets = record.messages, record.copies, record.outlets
        self.first, self.outlet_names, self.slot_of_last_record = record.first, None, _slot_of(now)

    def _add_unseen(self, record: StoryRecord, now: float) -> None:
        """Counts the messages that only `record` knows of, as if they had come evenly up to its latest."""
        unseen = record.messages - self.messages
        if record.latest.time is None:
            return
        last_slot = _slot_of(min(record.latest.time / 1000, now))
        first_slot = self.slot_of_last_record or _slot_of((record.first.time or record.latest.time) / 1000)
        # It walks back from the last slot, and gives each what is due by then and not yet placed.
        placed, slot = 0, _merged_slot(last_slot, now)
        while placed < unseen and slot >= _first_slot_of(DAY, now):
            due = unseen  # How many came in this slot or later.
            if slot > first_slot:
                due = 1 + (unseen - 1) * (last_slot - slot) // (last_slot - first_slot)
            if due > placed:
                self.slots[slot] = self.slots.get(slot, 0) + due - placed
            placed, slot = due, _merged_slot(slot - 1, now)


# A story's only message so far: its id, title, outlet, URL and time, and the slot in which it was committed.
_Single = tuple[str, str, str, str, int | None, int]


class TopStories:
    """Follows up to `MOST_STORIES` stories of two messages or more. Not thread-safe.

    It counts what it sees, and a story's record overrides that, since the record also knows what came before this
    process. It holds no message text unless `keeps_titles`. `now` is in seconds.
    """

    def __init__(self, keeps_titles: bool) -> None:
        self._title_length = LONGEST_TEXT + 1 if keeps_titles else 0
        self._stories: dict[str, _Story] = {}
        # Most stories are never copied, so they wait here cheaply. When one generation is full, the older one goes.
        self._singles: dict[str, _Single] = {}
        self._older_singles: dict[str, _Single] = {}
        self._aged_in_slot = 0

    def add_messages(self, verdicts: Sequence[Verdict], documents: Sequence[Reading], now: float) -> None:
        """Counts a committed batch.

        `documents` is empty, or pairs up with `verdicts`. Those that are no `Document` are passed over.
        """
        slot = _slot_of(now)
        for verdict, document in zip(verdicts, documents, strict=False):
            story_id = verdict.story or verdict.duplicate_of
            if story_id is None or not isinstance(document, Document):
                continue
            story = self._stories.get(story_id)
            if story is None:
                title = (document.title or document.text)[: self._title_length]
                if verdict.version == 1 and verdict.duplicate_of is None:
                    self._singles[story_id] = verdict.id, title, document.outlet, document.url, document.time, slot
                    continue
                story = self._stories[story_id] = self._start_following(story_id, verdict, document.scope, title)
            outlet = outlet_of(document)
            story.add(outlet, slot)
            if verdict.duplicate_of is not None:
                story.copies += 1
            if document.time is not None and story.first.time is not None and document.time < story.first.time:
                story.first = Mention(verdict.id, outlet, document.time, document.source)
        self._keep_in_bounds(now)

    def add_records(self, records: Iterable[RecordUpdate], now: float) -> None:
        """Takes the records of the batch just added. A tombstone is passed over: the story was still news today."""
        for story_id, value in records:
            if value is not None and (story := self._stories.get(story_id)):
                record = decode_record(value)
                story.take_record(record, now)
                story.title = (record.title or story.title)[: self._title_length]

    def load(self, records: Sequence[StoryRecord], now: float) -> None:
        """Takes stored records, which tell of messages that this process did not see."""
        for record in records:
            story = self._stories.get(record.story)
            if story is None:
                if record.messages < 2 or (record.latest.time or 0) < 1000 * (now - DAY):
                    continue
                story = self._stories[record.story] = _Story(record.scope, "", record.first, None, {})
            story.title = record.title[: self._title_length]  # Even if it is empty: `forget` removes a title.
            if record.messages >= story.messages:  # Otherwise a batch has brought a newer record since this was read.
                story.take_record(record, now)
        self._keep_in_bounds(now)

    def top(self, period: int, now: float, scope: str | None = None) -> list[dict[str, Any]]:
        """Returns the page's rows for the past `period` seconds, in one scope or in all of them."""
        first_slot = _first_slot_of(period, now)
        counted = [
            (story.messages_since(first_slot), story.outlets, story_id)
            for story_id, story in self._stories.items()
            if scope is None or shortened(story.scope) == scope
        ]
        best = heapq.nlargest(SHOWN_ROWS, counted)
        return [_row(story_id, self._stories[story_id], recent) for recent, _, story_id in best if recent > 0]

    def scopes(self) -> list[str]:
        """Returns the named scopes that have the most stories, in alphabetical order."""
        counts = Counter(story.scope for story in self._stories.values() if story.scope)
        return sorted(shortened(scope) for scope, _ in counts.most_common(MOST_SCOPES_LISTED))

    def _start_following(self, story_id: str, verdict: Verdict, scope: str, title: str) -> _Story:
        """Returns a story that has only its first message counted.

        `verdict` and `title` are those of a later message. They stand in when the first is no longer remembered.
        """
        single = self._singles.pop(story_id, None) or self._older_singles.pop(story_id, None)
        if single is None:
            earlier_id = verdict.duplicate_of or verdict.updates or verdict.id
            return _Story(scope, title, Mention(earlier_id, "", None, ""), set(), {}, messages=1)
        first_id, first_title, named_outlet, url, time, slot = single
        outlet = outlet_of(Document(first_id, "", outlet=named_outlet, url=url))
        story = _Story(scope, first_title or title, Mention(first_id, outlet, time, ""), set(), {})
        story.add(outlet, slot)
        return story

    def _keep_in_bounds(self, now: float) -> None:
        if len(self._singles) > _MOST_SINGLES:
            self._older_singles, self._singles = self._singles, {}
        if _slot_of(now) != self._aged_in_slot:
            self._aged_in_slot = _slot_of(now)
            self._age_slots(now)
        if len(self._stories) > MOST_STORIES:
            # The newest are kept too, so that a story that is just breaking can climb.
            share = MOST_STORIES // 6
            kept = {*self._leaders(HOUR, now, share), *self._leaders(DAY, now, share), *list(self._stories)[-share:]}
            self._stories = {story_id: story for story_id, story in self._stories.items() if story_id in kept}

    def _age_slots(self, now: float) -> None:
        """Merges slots that have left the past hour, and drops those, and the stories, that have left the day."""
        first_slot = _first_slot_of(DAY, now)
        for story_id, story in list(self._stories.items()):
            slots, story.slots = story.slots, {}
            for slot, count in slots.items():
                if slot >= first_slot:
                    merged = _merged_slot(slot, now)
                    story.slots[merged] = story.slots.get(merged, 0) + count
            if not story.slots:
                del self._stories[story_id]

    def _leaders(self, period: int, now: float, count: int) -> list[str]:
        """Takes each scope's best story, then each one's second best and so on, so no scope crowds out another."""
        first_slot = _first_slot_of(period, now)
        by_scope = defaultdict(list)
        for age, (story_id, story) in enumerate(reversed(self._stories.items())):
            by_scope[story.scope].append((-story.messages_since(first_slot), age, story_id))
        placed: list[tuple[int, tuple[int, int, str]]] = []
        for entries in by_scope.values():
            placed += enumerate(sorted(entries)[:count])
        return [story_id for _, (_, _, story_id) in sorted(placed)[:count]]


def _slot_of(seconds: float) -> int:
    return int(seconds // _SLOT_SECONDS)


def _merged_slot(slot: int, now: float) -> int:
    """Returns the slot itself if it is in the past hour, and otherwise the first slot of its hour."""
    return slot if slot >= _slot_of(now - HOUR) else slot - slot % _SLOTS_IN_HOUR


def _first_slot_of(period: int, now: float) -> int:
    return _merged_slot(_slot_of(now - period), now)


def _row(story_id: str, story: _Story, recent: int) -> dict[str, Any]:
    first = story.first
    return {
        "story": shortened(story_id),
        "scope": shortened(story.scope),
        "id": shortened(first.id),
        "title": shortened(story.title),
        "first_outlet": shortened(first.outlet),
        "first_time": None if first.time is None else first.time / 1000,
        "recent_messages": recent,
        "messages": story.messages,
        "copies": story.copies,
        "outlets": story.outlets,
        "has_more_outlets": story.outlet_names is not None and story.outlets >= MOST_OUTLETS,
    }
