"""How the decision log is stored: by batch and in columns, so that a message costs no key of its own.

| key                     | value                                                                    |
| ----------------------- | ------------------------------------------------------------------------ |
| `lp` + number + serial  | a page: the `ROW`s of consecutive entries, named after the last of them  |
| `lt` + number + serial  | that page's titles, each ended by a zero byte; their sizes; their count  |
| `ln` + number + serial  | nothing: these keys list the pages                                       |
| `ld` + serial           | the `Details` of up to 64 entries, from that serial on                   |
| `lx` + number           | the record of a withheld message whose text differs from its original's  |
| `lf` + number + hash    | nothing: a receipt for a name that was forgotten                         |
| `lh`                    | the next serial, and the pages that are still small                      |

A page holds the first byte of every row, then the second, and so on. That is three times as quick to decompress as one
row after another, and a query puts together only the columns that it needs.

A slow feed has tiny batches, and a query would have to read a key for each. So small pages are merged as they pile up.
"""

import hashlib
import threading
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec
import numpy as np

from streamdedup.decisions.entries import Details
from streamdedup.index.clock import COUNT_BITS
from streamdedup.index.packing import pack
from streamdedup.index.store import PAST_ALL_KEYS, Store, Writes
from streamdedup.kernels.jit import Array

NAMES, PAGES, TITLES, DETAILS, TEXTS = b"ln", b"lp", b"lt", b"ld", b"lx"
_HEAD, _RECEIPTS = b"lh", b"lf"

# What queries filter and sort by. Texts are short hashes here, so a match is confirmed by the entry's details.
ROW = np.dtype(
    [
        ("number", "<u8"),  # A dead letter has that of a document next to it, and so expires with that one.
        ("serial", "<u8"),
        ("time", "<i8"),
        ("story", "<u8"),
        ("id", "<u4"),
        ("address", "<u4"),
        ("scope", "<u4"),
        ("outlet", "<u4"),
        ("nearest", "<u4"),  # Of its id.
        ("version", "<u4"),
        ("score", "<u2"),
        ("verdict", "u1"),  # An index into `VERDICTS`.
        ("slot", "u1"),  # Its place among the details that are stored together.
    ]
)
_OFFSETS = {name: field[1] for name, field in (ROW.fields or {}).items()}
VERDICTS = "unique", "duplicate", "dead-letter"
UNIQUE, DUPLICATE, DEAD_LETTER = range(3)
NO_TIME = np.iinfo(np.int64).min
NO_SCORE, FULL_SCORE = 0xFFFF, 10_000

_DETAILS_A_KEY = 64
_FULL_PAGE = 2048
_TINY_PAGE = 32  # When this many pages in a row each have fewer rows than this, they are merged.
_PAGES_READ_AT_ONCE = 8
_NAMES_READ_AT_ONCE = 256
_PAST_NAMES = b"\xff" * 17
_SWEEPS_A_WINDOW = 512

_split_details = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_decode_details = msgspec.msgpack.Decoder(Details).decode


class _Head(msgspec.Struct, array_like=True):
    """`small_pages` are the newest pages, oldest first: each one's name, and how many rows it has."""

    next_serial: int = 0
    small_pages: list[tuple[bytes, int]] = []


class Titles(NamedTuple):
    """The titles of consecutive entries, as an array of bytes. Each ends in a zero byte, which its size includes."""

    text: Array
    sizes: Array

    @classmethod
    def of(cls, titles: Sequence[str]) -> "Titles":
        joined = "\0".join(titles)
        if joined.count("\0") >= len(titles):
            joined = "\0".join(title.replace("\0", " ") for title in titles)
        text = np.frombuffer((joined + "\0").encode(errors="replace"), np.uint8)
        return cls(text, np.diff(np.flatnonzero(text == 0), prepend=-1))

    @classmethod
    def joined(cls, parts: Sequence["Titles"]) -> "Titles":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def decode(cls, value: bytes) -> "Titles":
        count = int.from_bytes(value[-4:])
        end = len(value) - 4 - 2 * count
        return cls(np.frombuffer(value, np.uint8, end), np.frombuffer(value, "<u2", count, end))

    def encode(self) -> bytes:
        return self.text.tobytes() + self.sizes.astype("<u2").tobytes() + len(self.sizes).to_bytes(4)

    def bounds(self) -> Array:
        """Returns where each title starts, and then where the last one ends."""
        return np.append(0, self.sizes.cumsum(dtype=np.int64))

    def take(self, rows: Array) -> "Titles":
        sizes = self.sizes[rows].astype(np.int64)
        shifts = np.repeat(self.bounds()[rows + 1] - sizes.cumsum(), sizes)
        return Titles(self.text[shifts + np.arange(len(shifts))], sizes)

    def to_list(self) -> list[str]:
        return self.text.tobytes().decode().split("\0")[:-1]


class Stretch:
    """Some consecutive pages. Their titles are read with `get` when they are needed."""

    def __init__(self, pages: Sequence[tuple[bytes, bytes]], get: Callable[[list[bytes]], Sequence[bytes | None]]):
        self.names = [name for name, _ in pages]
        self._planes = [_planes_of(page) for _, page in pages]
        self.starts = [0, *accumulate(planes.shape[1] for planes in self._planes)]
        self._get, self._columns = get, dict[str, Array]()

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, name: str) -> Array:
        """Returns a column of `ROW`."""
        if name not in self._columns:
            self._columns[name] = np.stack(list(self._planes_of_column(name)), axis=1).view(ROW[name]).ravel()
        return self._columns[name]

    def equals(self, name: str, value: int) -> Array:
        """Tells which rows have this value in a column. It is quicker than putting the column together."""
        wanted = np.array([value], ROW[name]).view(np.uint8)
        is_equal: Array = (self._planes_of_column(name) == wanted[:, None]).all(axis=0)
        return is_equal

    def hit(self, at: int, rank: int = 0) -> "Hit":
        page = bisect_right(self.starts, at) - 1
        place = at - self.starts[page]
        return Hit(self._planes[page][:, place].copy().view(ROW), self.names[page], place, self._get, rank)

    def is_from(self, number: int) -> Array:
        """Tells which rows have this number or a later one."""
        is_all = self.hit(0).row["number"] >= number
        is_from: Array = np.ones(len(self), np.bool_) if is_all else self["number"] >= number
        return is_from

    def titles(self) -> Titles:
        """Returns a title for each row. Those of a page that has just expired are empty."""
        found = zip(self._get([TITLES + name for name in self.names]), np.diff(self.starts).tolist(), strict=True)
        return Titles.joined([Titles.decode(value) if value else Titles.of([""] * size) for value, size in found])

    def _planes_of_column(self, name: str) -> Array:
        start = _OFFSETS[name]
        return np.concatenate([planes[start : start + ROW[name].itemsize] for planes in self._planes], axis=1)


class Hit(NamedTuple):
    """A row that a query wants, in an array of one. It is at `place` in its `page`, whose titles `get` reads.

    Its `rank` in the query's order comes before its age.
    """

    row: Array
    page: bytes
    place: int
    get: Callable[[list[bytes]], Sequence[bytes | None]]
    rank: int


class Edit(NamedTuple):
    """An entry as it is to be stored. `row` is an array of one."""

    row: Array
    title: str
    details: Details


class Pages:
    """Reads the store, and returns changes as `Writes`. `lock` is the one that is held while the store is written."""

    def __init__(self, store: Store, lock: threading.Lock) -> None:
        self._store, self._lock = store, lock
        self._sweep_due = 0

    def append(self, rows: Array, titles: Sequence[str], details: Sequence[object], writes: Writes) -> None:
        """Adds a batch's entries to `writes`. It fills in the `serial` and `slot` of the rows."""
        with self._lock:
            head, count = self._head(), len(rows)
        rows["serial"] = np.arange(head.next_serial, head.next_serial + count)
        rows["slot"] = np.arange(count) % _DETAILS_A_KEY
        for start in range(0, count, _DETAILS_A_KEY):
            writes[DETAILS + (head.next_serial + start).to_bytes(8)] = pack(details[start : start + _DETAILS_A_KEY])

        small = head.small_pages
        if sum(size for _, size in small) + count >= _FULL_PAGE:
            kept = 0
        elif small and _number_in(small[-1][0]) == 0 and rows["number"][-1]:
            kept = 0  # These are dead letters from before the first document, which need its number.
        elif len(small) >= _TINY_PAGE and all(size < _TINY_PAGE for _, size in small[-_TINY_PAGE:]):
            kept = len(small) - _TINY_PAGE
        else:
            kept = len(small)
        page, page_titles = rows, Titles.of(titles)
        if merged := [prefix + name for prefix in (PAGES, TITLES) for name, _ in small[kept:]]:
            stored = zip(merged, self.get(merged), strict=True)
            values = [writes.get(key) or value or b"" for key, value in stored]  # Some may have expired.
            page = np.concatenate([*map(_rows_of, values[: len(values) // 2]), rows])
            page["number"][page["number"] == 0] = rows["number"][0]
            page_titles = Titles.joined([*map(Titles.decode, filter(None, values[len(values) // 2 :])), page_titles])
            writes.update(dict.fromkeys([*merged, *(NAMES + name for name, _ in small[kept:])]))

        name = page_name(int(page["number"][-1]), int(page["serial"][-1]))
        writes |= {NAMES + name: b"", PAGES + name: _page_of(page), TITLES + name: page_titles.encode()}
        still_small = [*small[:kept], (name, len(page))] if len(page) < _FULL_PAGE else []
        writes[_HEAD] = pack(_Head(head.next_serial + count, still_small))

    def rewrite(self, edits: Sequence[Edit], writes: Writes) -> None:
        """Adds to `writes` new contents for entries that are stored."""
        pages: dict[bytes, tuple[Array, list[str]]] = {}
        chunks: dict[bytes, list[msgspec.Raw]] = {}
        for row, title, details in edits:
            serial, slot = int(row["serial"][0]), int(row["slot"][0])
            key = DETAILS + (serial - slot).to_bytes(8)
            # A correction is first tried on another thread, while pages are merged and expire.
            with self._lock:
                name = self._page_holding(page_name(int(row["number"][0]), serial)) or b""
                rows, titles, chunk = self._store.get([PAGES + name, TITLES + name, key])
            if not (rows and titles and chunk):
                continue
            if name not in pages:
                pages[name] = _rows_of(rows), Titles.decode(titles).to_list()
            page, page_titles = pages[name]
            at = int(page["serial"].searchsorted(serial))
            page[at], page_titles[at] = row[0], title
            if key not in chunks:
                chunks[key] = _split_details(chunk)
            chunks[key][slot] = msgspec.Raw(pack(details))
        for name, (page, page_titles) in pages.items():
            writes[PAGES + name], writes[TITLES + name] = _page_of(page), Titles.of(page_titles).encode()
        writes.update({key: pack(chunk) for key, chunk in chunks.items()})

    def stretches(self, first_number: int, through: bytes | None = None) -> Iterator[Stretch]:
        """Yields the pages that hold entries from `first_number` on, newest first. Any thread may call it.

        With `through`, the name of an entry, it may leave out those that are newer.
        """
        # Small pages can be merged at any moment, so they are read at once, with their titles. Full ones never move.
        with self._lock:
            names = [name for name, _ in self._head().small_pages]
            keys = [prefix + name for prefix in (PAGES, TITLES) for name in names]
            small = dict(zip(keys, self._store.get(keys), strict=True))
            end = names[0] if names else _PAST_NAMES
            if through and (name := self._page_holding(through)):
                end = min(end, name + b"\0")
            names_before = self._names(page_name(first_number, 0), end, _NAMES_READ_AT_ONCE, backwards=True)
        if live := [(name, page) for name in names if (page := small[PAGES + name])]:
            yield Stretch(live, lambda keys: [small[key] for key in keys])
        count = 1  # Most queries want only the newest entries.
        while names_before:
            names, names_before = names_before[:count][::-1], names_before[count:]
            pages = zip(names, self.get([PAGES + name for name in names]), strict=True)
            if live := [(name, page) for name, page in pages if page]:
                yield Stretch(live, self.get)
            count = min(2 * count, _PAGES_READ_AT_ONCE)
            if not names_before:
                with self._lock:
                    names_before = self._names(page_name(first_number, 0), names[0], _NAMES_READ_AT_ONCE, True)

    def details(self, rows: Array) -> list[Details | None]:
        """Returns the details of each row's entry, or None for one that has just expired."""
        firsts = (rows["serial"] - rows["slot"]).tolist()
        distinct = list(set(firsts))
        values = self.get([DETAILS + first.to_bytes(8) for first in distinct])
        chunks = {first: _split_details(value) for first, value in zip(distinct, values, strict=True) if value}
        places = zip(firsts, rows["slot"].tolist(), strict=True)
        return [_decode_details(chunks[first][slot]) if first in chunks else None for first, slot in places]

    def get(self, keys: list[bytes]) -> list[bytes | None]:
        with self._lock:
            return self._store.get(keys)

    def all_details(self) -> Iterator[Details]:
        """Yields the details of every stored entry. Only the thread that writes the store may call it."""
        start = DETAILS
        while found := self._store.items_between(start, DETAILS + PAST_ALL_KEYS, _PAGES_READ_AT_ONCE):
            start = found[-1][0] + b"\0"
            yield from (_decode_details(each) for _, chunk in found for each in _split_details(chunk))

    def forgotten_among(self, names: Collection[str], scope: str | None) -> set[str]:
        """Returns those of the names that have a receipt: one for this scope, if it is given."""
        receipts = {key[-8:] for key, _ in self._store.items_between(_RECEIPTS, _RECEIPTS + PAST_ALL_KEYS, 1 << 62)}
        return {name for name in names if receipt_key(0, name, scope)[-8:] in receipts}

    def sweep(self, first_live: int, window: int) -> None:
        """Deletes what has expired, every so often. Call it with the lock held.

        Each replica sweeps for itself, so this is not in the changelog.
        """
        if not first_live or first_live < self._sweep_due:
            return
        self._sweep_due = first_live + (window // _SWEEPS_A_WINDOW << COUNT_BITS)
        name = page_name(first_live, 0)
        (page,) = self._store.get([PAGES + (self._page_holding(name) or b"")])
        first_serial = int(_rows_of(page)["serial"][0]) if page else self._head().next_serial
        ends = [NAMES + name, PAGES + name, TITLES + name, DETAILS + first_serial.to_bytes(8), text_key(first_live)]
        ends.append(_RECEIPTS + first_live.to_bytes(8))
        self._store.delete_ranges([(end[: len(PAGES)], end) for end in ends])

    def _head(self) -> _Head:
        (value,) = self._store.get([_HEAD])
        return msgspec.msgpack.decode(value, type=_Head) if value else _Head()

    def _page_holding(self, entry_name: bytes) -> bytes | None:
        return next(iter(self._names(entry_name, _PAST_NAMES, 1)), None)

    def _names(self, start: bytes, end: bytes, limit: int, backwards: bool = False) -> list[bytes]:
        return [key[len(NAMES) :] for key, _ in self._store.items_between(NAMES + start, NAMES + end, limit, backwards)]


def page_name(number: int, serial: int) -> bytes:
    """Names an entry, and the page that ends with it."""
    return number.to_bytes(8) + serial.to_bytes(8)


def text_key(number: int) -> bytes:
    return TEXTS + number.to_bytes(8)


def receipt_key(number: int, name: str, scope: str | None) -> bytes:
    """Returns the key that records that `name` was forgotten, so that a second `forget` can say so.

    It holds only a hash of the name, and expires with the document of this number.
    """
    return _RECEIPTS + number.to_bytes(8) + hashlib.blake2b(ascii((name, scope)).encode(), digest_size=8).digest()


def short_hashes(values: Array) -> Array:
    """Folds 64-bit hashes or numbers into the 32 bits that a row has for them."""
    folded: Array = ((values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)).astype(np.uint32)
    return folded


def _page_of(rows: Array) -> bytes:
    return rows.view(np.uint8).reshape(-1, ROW.itemsize).T.tobytes()


def _planes_of(page: bytes) -> Array:
    return np.frombuffer(page, np.uint8).reshape(ROW.itemsize, -1)


def _rows_of(page: bytes) -> Array:
    return _planes_of(page).T.copy().reshape(-1).view(ROW)


def _number_in(name: bytes) -> int:
    return int.from_bytes(name[:8])
