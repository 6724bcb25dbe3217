"""What the status page shows of the feed: verdicts by the second, the top stories and the latest duplicates.

The page has no login. So it gets no text but titles, only where those are allowed, and no reasons, which quote text.
"""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal, Protocol

from streamdedup.decisions.entries import Entry, Page, Query
from streamdedup.model import Outcome
from streamdedup.stories.record import TopStory

_HISTORY_SECONDS = 120
_ROWS = 10
_LONGEST_TEXT = 160
_LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")


class FeedHistory(Protocol):
    """The story tables and decision logs that this process holds. Any thread may call it, and it blocks on RocksDB."""

    def is_held(self) -> bool: ...

    def scopes(self) -> list[str]: ...

    def top_stories(self, period: Literal["hour", "day"], scope: str | None, limit: int) -> list[TopStory]: ...

    def messages(self, query: Query) -> Page: ...

    def worth(self) -> tuple[int, float | None, float | None]:
        """Returns the number of corrections, and the cross-validated share right with and without them."""


class Activity:
    """Counts verdicts, in all and for each second of the last two minutes. Not thread-safe."""

    def __init__(self) -> None:
        self.totals: Counter[Outcome] = Counter()
        self._counts_by_second: dict[int, Counter[Outcome]] = {}

    def count(self, counts: Mapping[Outcome, int], now: float) -> None:
        self.totals.update(counts)
        self._counts_by_second.setdefault(int(now), Counter()).update(counts)
        if len(self._counts_by_second) > _HISTORY_SECONDS + 1:
            oldest = next(iter(self._counts_by_second))
            del self._counts_by_second[oldest]

    def history(self, now: float) -> list[dict[Outcome, int]]:
        """Returns the counts of each of the last whole seconds, oldest first."""
        seconds = range(int(now) - _HISTORY_SECONDS, int(now))
        return [dict(self._counts_by_second.get(second, {})) for second in seconds]


def tables(history: FeedHistory | None, scope: str | None, shows_titles: bool) -> dict[str, Any]:
    """Returns the page's lists, for one scope or for all. Times are in seconds."""
    if history is None or not history.is_held():
        return {"holds_index": False, "scopes": [], "stories_past_hour": [], "stories": [], "copies": []}
    scopes = {_shortened(name): name for name in history.scopes()}
    scope = scopes.get(scope, scope) if scope else None
    duplicates = history.messages(Query(verdict="duplicate", scope=scope, limit=_ROWS)).messages
    return {
        "holds_index": True,
        "scopes": list(scopes),
        "stories_past_hour": [_story_row(top, shows_titles) for top in history.top_stories("hour", scope, _ROWS)],
        "stories": [_story_row(top, shows_titles) for top in history.top_stories("day", scope, _ROWS)],
        "copies": [_duplicate_row(entry, shows_titles) for entry in duplicates],
    }


def _story_row(top: TopStory, shows_title: bool) -> dict[str, Any]:
    record = top.record
    return {
        "story": record.story,
        "scope": _shortened(record.scope),
        "id": _shortened(record.first.id),
        "title": _shortened(top.title) if shows_title else "",
        "first_outlet": _shortened(record.first.outlet),
        "first_time": None if record.first.time is None else record.first.time / 1000,
        "recent_messages": top.recent,
        "messages": record.messages,
        "copies": record.copies,
        "outlets": record.outlets,
    }


def _duplicate_row(entry: Entry, shows_title: bool) -> dict[str, Any]:
    return {
        "time": None if entry.time is None else entry.time / 1000,
        "id": _shortened(entry.verdict.id),
        "title": _shortened(entry.title) if shows_title else "",
        "scope": _shortened(entry.scope),
        "duplicate_of": _shortened(entry.verdict.duplicate_of or ""),
        "similarity": entry.verdict.similarity,
    }


def _shortened(text: str) -> str:
    """Cuts text from the feed to fit a row of the page, and replaces what UTF-8 cannot carry."""
    if len(text) > _LONGEST_TEXT:
        text = text[: _LONGEST_TEXT - 1] + "…"
    return _LONE_SURROGATE.sub("\ufffd", text)
