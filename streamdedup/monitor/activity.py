"""The last two minutes, for the status page: verdicts by the second, and the latest duplicates."""

import re
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from streamdedup.model import Document, Outcome, Reading, Verdict

HISTORY_SECONDS = 120
SHOWN_ROWS = 10
LONGEST_TEXT = 160
_LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Activity:
    """Bounded in size whatever the feed. Holds no message text unless `keeps_titles`. Not thread-safe."""

    def __init__(self, keeps_titles: bool) -> None:
        self.totals: Counter[Outcome] = Counter()
        self._keeps_titles = keeps_titles
        self._counts_by_second: dict[int, Counter[Outcome]] = {}
        self._duplicates: deque[dict[str, Any]] = deque(maxlen=SHOWN_ROWS)

    def count(self, counts: Mapping[Outcome, int], now: float) -> None:
        self.totals.update(counts)
        self._counts_by_second.setdefault(int(now), Counter()).update(counts)
        if len(self._counts_by_second) > HISTORY_SECONDS + 1:
            oldest = next(iter(self._counts_by_second))
            del self._counts_by_second[oldest]

    def add_duplicates(self, verdicts: Sequence[Verdict], documents: Sequence[Reading], now: float) -> None:
        """Takes a batch's last few duplicates. `documents` is empty, or pairs up with `verdicts`."""
        newest_first = (
            (verdict, document)
            for verdict, document in zip(reversed(verdicts), reversed(documents), strict=False)
            if verdict.duplicate_of is not None and isinstance(document, Document)
        )
        for verdict, document in reversed(list(islice(newest_first, SHOWN_ROWS))):
            row = {
                "time": now,
                "id": shortened(verdict.id),
                "title": shortened(document.title or document.text) if self._keeps_titles else "",
                "scope": shortened(document.scope),
                "duplicate_of": shortened(verdict.duplicate_of or ""),
                "similarity": verdict.similarity,
                "reason": verdict.reason,
            }
            self._duplicates.appendleft(row)

    def history(self, now: float) -> list[dict[Outcome, int]]:
        """Returns the counts of each of the last whole seconds, oldest first."""
        seconds = range(int(now) - HISTORY_SECONDS, int(now))
        return [dict(self._counts_by_second.get(second, {})) for second in seconds]

    def recent_duplicates(self) -> list[dict[str, Any]]:
        """Returns copies of the rows, newest first."""
        return [dict(row) for row in self._duplicates]


def shortened(text: str) -> str:
    """Cuts text from the feed to fit a row of the page, and replaces what UTF-8 cannot carry."""
    if len(text) > LONGEST_TEXT:
        text = text[: LONGEST_TEXT - 1] + "…"
    return _LONE_SURROGATE.sub("\ufffd", text)
