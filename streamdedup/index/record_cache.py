"""A cache of the newest records. Most candidates are recent, and a dict is ten times as quick as a memtable."""

from collections.abc import Iterable, Sequence

_BYTES_AN_ENTRY = 150


class RecordCache:
    """Holds two generations of records. When the younger has taken half of `memory`, the older is dropped."""

    def __init__(self, memory: int) -> None:
        self._room = self._half = memory // 2
        self._younger: dict[int, bytes] = {}
        self._older: dict[int, bytes] = {}

    def add(self, numbers: Iterable[int], records: Sequence[bytes]) -> None:
        size = sum(map(len, records)) + _BYTES_AN_ENTRY * len(records)
        if size > self._room:
            self._older, self._younger, self._room = self._younger, {}, self._half
        if size <= self._room:
            self._younger.update(zip(numbers, records, strict=True))
            self._room -= size

    def remove(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._younger.pop(number, None)
            self._older.pop(number, None)

    def get(self, numbers: Iterable[int]) -> list[bytes | None]:
        younger, older = self._younger, self._older
        return [younger.get(number) or older.get(number) for number in numbers]
