"""The recent past, for the status page: counts by the second, the latest duplicates and the most copied stories."""

import heapq
import re
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from operator import attrgetter

from msgspec import Struct

from streamdedup.model import Document, Outcome, Verdict

HISTORY_SECONDS = 120
_SHOWN = 10
_TRACKED_STORIES = 2000
_LONGEST_TEXT = 160
_LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Copy(Struct, frozen=True):
    time: float
    id: str
    title: str
    duplicate_of: str
    similarity: float | None
    reason: str


class Story(Struct):
    """`title` is that of the story's first copy: the index keeps no text."""

    id: str
    title: str
    copies: int = 0


class Activity:
    """Bounded in size whatever the feed. Holds no message text unless `keeps_titles`. Not thread-safe."""

    def __init__(self, keeps_titles: bool) -> None:
        self._keeps_titles = keeps_titles
        self._seconds: dict[int, Counter[Outcome]] = {}
        self._stories: dict[str, Story] = {}
        self._copies: deque[Copy] = deque(maxlen=_SHOWN)
        self.totals: Counter[Outcome] = Counter()

    def count(self, counts: Mapping[Outcome, int], now: float) -> None:
        self.totals.update(counts)
        self._seconds.setdefault(int(now), Counter()).update(counts)
        if len(self._seconds) > HISTORY_SECONDS + 1:
            del self._seconds[next(iter(self._seconds))]

    def note_copies(self, copies: Sequence[tuple[Verdict, Document | None]], now: float) -> None:
        for verdict, document in copies:
            original = verdict.duplicate_of or ""
            if original not in self._stories:
                self._stories[original] = Story(_shortened(original), self._title(document))
            self._stories[original].copies += 1
        if len(self._stories) > _TRACKED_STORIES:
            self._forget_least_copied()
        for verdict, document in copies[-_SHOWN:]:
            names = _shortened(verdict.id), self._title(document), _shortened(verdict.duplicate_of or "")
            self._copies.appendleft(Copy(now, *names, verdict.similarity, verdict.reason))

    def history(self, now: float) -> list[Counter[Outcome]]:
        """Counts for each of the last whole seconds, oldest first."""
        return [self._seconds.get(second, Counter()) for second in range(int(now) - HISTORY_SECONDS, int(now))]

    def most_copied(self) -> list[Story]:
        return heapq.nlargest(_SHOWN, self._stories.values(), key=attrgetter("copies"))

    def recent_copies(self) -> list[Copy]:
        return list(self._copies)

    def _forget_least_copied(self) -> None:
        """Keeps the newest too, so that a story that is just breaking can climb."""
        share = _TRACKED_STORIES // 4
        originals = list(self._stories)
        kept = {*heapq.nlargest(share, originals, key=lambda each: self._stories[each].copies), *originals[-share:]}
        self._stories = {original: self._stories[original] for original in originals if original in kept}

    def _title(self, document: Document | None) -> str:
        return _shortened(document.title or document.text) if document and self._keeps_titles else ""


def _shortened(text: str) -> str:
    short = text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
    return _LONE_SURROGATE.sub("\ufffd", short)
