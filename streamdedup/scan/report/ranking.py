"""Keeps the few highest-ranked of many items."""

import heapq
from typing import Generic, TypeVar

Item = TypeVar("Item")
Rank = tuple[float, ...]


class TopItems(Generic[Item]):
    """Of items with equal ranks, the earliest are kept."""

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
