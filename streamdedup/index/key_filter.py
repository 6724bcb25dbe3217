"""A Bloom filter of the keys that have a bucket in RocksDB.

Nine keys in ten have none. RocksDB takes two microseconds to say so, since it has a filter for each of several files,
and this takes a few nanoseconds. It may let through a key that has no bucket, and never stops one that has a live one.
"""

import contextlib
import struct
import zlib
from pathlib import Path

import numpy as np

from streamdedup.index.write_buffer import BUCKET_BIT
from streamdedup.kernels.jit import Array

_HEADER = struct.Struct("<QQI")  # The index's `flushed` before and after the last flush, and a checksum of the words.
_WORD_SHIFT = 31  # The 32 bits of a key from here up choose its word, so a range of keys has a range of words.
_PAIR_SHIFT = 19  # The 12 bits from here up choose two bits of that word.
_BITS = np.uint64(1) << np.arange(64, dtype=np.uint64)
_BIT_PAIRS = (_BITS[:, None] | _BITS).ravel()


class KeyFilter:
    """Takes `size` bytes. Any thread may call `may_hold` at any time; the other methods must not overlap each other.

    It is read from `path`. If that is missing, damaged, of another size, or was not saved by a flush that began or
    ended at the number `flushed`, the filter lets every key through, until the sweep has rebuilt it.
    """

    def __init__(self, path: Path, size: int, flushed: int) -> None:
        self._path = path
        self._words = np.zeros(size // 8, "<u8")
        if flushed and not self._load(flushed):
            self._words[:] = ~np.uint64(0)

    def may_hold(self, keys: Array) -> Array:
        places, bits = self._locate(keys)
        is_possible: Array = self._words[places] & bits == bits
        return is_possible

    def add(self, keys: Array) -> None:
        np.bitwise_or.at(self._words, *self._locate(keys))

    def rebuild(self, start: int, end: int, keys: Array) -> None:
        """Forgets all but `keys` among those from `start` up to `end`, which are counted from `BUCKET_BIT`."""
        # The word at either end also serves keys outside the range, so it stays as it is.
        first, last = (((offset >> _WORD_SHIFT) * len(self._words)) >> 32 for offset in (start, end))
        places, bits = self._locate(keys)
        words = np.zeros(last - first + 1, np.uint64)
        np.bitwise_or.at(words, places - first, bits)
        self._words[first + 1 : last] = words[1:-1]

    def discard_file(self) -> None:
        """Call it after an `add` that no `save` will follow."""
        with contextlib.suppress(OSError):
            self._path.unlink()

    def save(self, flushed: int, through: int) -> None:
        """Call it once a flush has gone from the number `flushed` to `through`. Losing the file costs only speed."""
        with contextlib.suppress(OSError):
            self._path.unlink(missing_ok=True)  # Another process may be reading the old one.
            with self._path.open("wb") as file:
                file.write(_HEADER.pack(flushed, through, zlib.crc32(self._words.data)))
                file.write(self._words.data)

    def _load(self, flushed: int) -> bool:
        try:
            with self._path.open("rb") as file:
                before, after, checksum = _HEADER.unpack(file.read(_HEADER.size))
                is_whole = file.readinto(self._words.data) == self._words.nbytes and not file.read(1)
        except (OSError, struct.error):
            return False
        # A crash can leave the head one flush behind. Any other file may be another index's, left under a backup.
        return bool(is_whole and flushed in (before, after) and checksum == zlib.crc32(self._words.data))

    def _locate(self, keys: Array) -> tuple[Array, Array]:
        """Returns each key's place among the words, and its two bits there."""
        offsets = (keys ^ np.uint64(BUCKET_BIT)).view(np.int64)
        places = ((offsets >> _WORD_SHIFT) * len(self._words)) >> 32
        return places, _BIT_PAIRS[(offsets >> _PAIR_SHIFT) & (len(_BIT_PAIRS) - 1)]
