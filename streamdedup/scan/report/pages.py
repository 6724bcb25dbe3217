"""What the two reports share: choosing the pairs to show, and writing the page."""

import heapq
from collections.abc import Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, Verdict
from streamdedup.scan.results import writing

Item = TypeVar("Item")
Rank = tuple[float, ...]

_INPUTS_NAMED = 5


class ShownPair(NamedTuple):
    """A message, its verdict, and the earlier message beside which it is shown: None if an earlier scan read that."""

    earlier: Document | None
    later: Document
    verdict: Verdict


class TopItems(Generic[Item]):
    """Keeps the few highest-ranked of many items. Of those with equal ranks, it keeps the earliest."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._heap: list[tuple[Rank, int, Item]] = []
        self._added = 0

    def would_keep(self, rank: Rank) -> bool:
        """Lets a caller skip making an item that would be dropped at once."""
        return len(self._heap) < self._size or rank > self._heap[0][0]

    def add(self, rank: Rank, item: Item) -> None:
        self._added += 1
        heapq.heappush(self._heap, (rank, -self._added, item))
        if len(self._heap) > self._size:
            heapq.heappop(self._heap)

    def highest_first(self) -> list[Item]:
        return [item for _, _, item in sorted(self._heap, reverse=True)]


def require_writable(path: Path) -> None:
    """Fails now rather than after the whole job. It leaves no new file, and an older page stays as it is."""
    with writing(path):
        is_new = not path.exists()
        path.open("ab").close()
        if is_new:
            path.resolve().unlink()


def write_page(path: Path, template: str, inputs: Sequence[Path], match: MatchSettings, **values: object) -> None:
    """Renders a template of `web/templates` with `values`. Raises StreamdedupError if `path` cannot be written."""
    from streamdedup.web.pages import render  # Most scans write no report, and need not load Jinja2.

    names = ", ".join(map(str, inputs[:_INPUTS_NAMED]))
    if len(inputs) > _INPUTS_NAMED:
        names += f" and {len(inputs) - _INPUTS_NAMED:,} more"
    page = render(template, "en", inputs=names, match=match, **values)
    with writing(path):
        path.write_bytes(page)
