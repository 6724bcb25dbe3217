"""Reads the decision log, the story table and the corrections of all shards as if they were one."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Self, TypeVar

from streamdedup.api.refusals import RefusalError, refuse
from streamdedup.api.shards import Shards
from streamdedup.decisions.corrections import Lesson
from streamdedup.decisions.entries import Entry, Page, Query, Text
from streamdedup.engine.engine import Engine
from streamdedup.errors import InputError
from streamdedup.model import Document, Verdict
from streamdedup.stories.record import StoryRecord, TopStory, decode_record

T = TypeVar("T")

Period = Literal["hour", "day", "window"]

MOST_SCOPES = 1000
_MILLISECONDS_IN: dict[Period, int | None] = {"hour": 3_600_000, "day": 86_400_000, "window": None}


class Pair(NamedTuple):
    """A message and the earlier one that it was compared with. What is not stored is None."""

    entry: Entry
    text: Text | None
    earlier: Entry | None
    earlier_text: Text | None

    @property
    def can_be_corrected(self) -> bool:
        return self.entry.verdict.nearest is not None


class Worth(NamedTuple):
    """How many corrections there are, and the cross-validated share of them that is judged rightly."""

    corrections: int
    right_with: float | None
    right_without: float | None


class History:
    """Thread-safe, and blocks on the indexes. A `scope` of None means all scopes.

    `on_gap` is called for each shard that is behind or is not held here. By default it raises that refusal. If it
    returns instead, the answer is made from what this process has.
    """

    def __init__(self, shards: Shards, on_gap: Callable[[RefusalError], None] = refuse) -> None:
        self._shards, self._on_gap = shards, on_gap

    @classmethod
    def as_held(cls, shards: Shards) -> Self:
        """Returns a history that answers from what this process has, and reports no gap."""
        return cls(shards, lambda _: None)

    def ask(self, scope: str | None, question: Callable[[Engine], T]) -> list[T]:
        """Returns the answer of each shard that can hold `scope`."""
        answers = []
        try:
            numbers = self._shards.numbers(scope)
        except RefusalError as gap:
            self._on_gap(gap)
            return []
        for number in numbers:
            try:
                with self._shards.borrow(number, self._on_gap) as engine:
                    answers.append(question(engine))
            except RefusalError as gap:
                self._on_gap(gap)
        return answers

    def is_held(self) -> bool:
        """Whether this process holds any shard."""
        return bool(self.ask(None, bool))

    def messages(self, query: Query) -> Page:
        try:
            return Page.merged(self.ask(query.scope, lambda engine: engine.log.search(query)), query.limit)
        except InputError as error:
            raise RefusalError("bad-request", str(error)) from None

    def find(self, id: str, scope: str | None, source: str | None = None) -> Entry | None:
        """Returns the newest message with this id or URL, or the one that was read from `source`."""
        return next(iter(self.messages(Query(id=id, scope=scope, source=source, limit=1)).messages), None)

    def nearest(self, verdict: Verdict, scope: str) -> Entry | None:
        """Returns the delivered message that `verdict` was reached against."""
        if verdict.nearest is None:
            return None
        query = Query(id=verdict.nearest, scope=scope, source=verdict.original_source, verdict="unique", limit=1)
        return next(iter(self.messages(query).messages), None)

    def pair(self, entry: Entry) -> Pair:
        def read(engine: Engine) -> Pair:
            text, earlier_text = engine.log.texts(entry)
            earlier = engine.log.at_number(entry.details.nearest) if entry.details.nearest else None
            return Pair(entry, text, earlier, earlier_text)

        [pair] = self.ask(entry.scope, read) or [Pair(entry, None, None, None)]
        if pair.earlier is None and pair.earlier_text:  # A correction has indexed it under another number.
            return pair._replace(earlier=self.nearest(entry.verdict, entry.scope))
        return pair

    def judge(self, document: Document) -> Verdict | None:
        """Returns the verdict that `document` would get if it came next, or None if its shard is not here."""
        return next(iter(self.ask(document.scope, lambda engine: engine.query([document])[0])), None)

    def story(self, story: str, scope: str | None) -> StoryRecord | None:
        """A story's id does not tell its shard, so a shard that cannot answer matters only if no other has it."""
        gaps: list[RefusalError] = []
        for number in self._shards.numbers(scope):
            try:
                with self._shards.borrow(number, self._on_gap) as engine:
                    value = engine.story(story)
            except RefusalError as gap:
                gaps.append(gap)
                continue
            if value is not None and scope in (None, (record := decode_record(value)).scope):
                return record
        for each in gaps:
            self._on_gap(each)
        return None

    def top_stories(self, period: Period, scope: str | None, limit: int) -> list[TopStory]:
        tops = self.ask(scope, lambda engine: engine.top_stories(_MILLISECONDS_IN[period], scope, limit))
        return sorted(_joined(tops), key=lambda story: -story.recent)[:limit]

    def scopes(self) -> list[str]:
        """Returns the named scopes that have the most messages, in alphabetical order."""
        counted = _joined(self.ask(None, lambda engine: engine.log.select(Query()).count_by("scope", MOST_SCOPES)))
        counts = Counter({entry.scope: count for count, entry in counted if entry.scope})
        return sorted(scope for scope, _ in counts.most_common(MOST_SCOPES))

    def lessons(self, scope: str | None) -> list[Lesson]:
        """Returns the corrections, each shard's newest first."""
        lessons = _joined(self.ask(scope, lambda engine: engine.lessons[::-1]))
        return [lesson for lesson in lessons if scope in (None, lesson.scope)]

    def worth(self) -> Worth:
        """Each shard learns from its own corrections, and counts by their number."""
        shards = self.ask(None, lambda engine: (len(engine.lessons), engine.cross_validate()))
        total = sum(count for count, _ in shards)
        measured = [(count, shares) for count, shares in shards if shares]
        if not measured:
            return Worth(total, None, None)
        weight = sum(count for count, _ in measured)
        right_with, right_without = (sum(count * shares[n] for count, shares in measured) / weight for n in (0, 1))
        return Worth(total, right_with, right_without)


def _joined(lists: Sequence[Sequence[T]]) -> list[T]:
    return [item for items in lists for item in items]
