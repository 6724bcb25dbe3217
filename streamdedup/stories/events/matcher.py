"""Joins messages to the stories of the same event, and keeps the profiles in the store.

The store holds the latest profiles in pages, each under its last document number. The history in memory is only a
copy of those, brought up to date before each batch. So it is right after any restart, restore or aborted transaction.
"""

import itertools
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import Ragged
from streamdedup.model import Document
from streamdedup.stories.events import search
from streamdedup.stories.events.history import COUNT, extend, new_history, truncate, with_room
from streamdedup.stories.events.profiles import PROFILE
from streamdedup.stories.features import packed_terms
from streamdedup.stories.links import Links
from streamdedup.stories.outlets import hash_outlet, hash_text, outlet_of
from streamdedup.stories.table import Entry, ExpiringTable

_PROFILES_A_PAGE = 64
_PAGES_AT_ONCE = 32
_COUNT_BYTES = 4


class Placement(NamedTuple):
    """Each row's story, the rows that joined theirs by event, and the pages to store.

    Pages from before document number `first_needed` have fallen behind the horizon.
    """

    stories: Array
    joined_rows: Array
    pages: dict[int, Entry]
    first_needed: int


class EventMatcher:
    """Searches the latest `horizon` unique messages in the window. Any thread may call it; they take turns."""

    def __init__(self, pages: ExpiringTable, horizon: int) -> None:
        self._pages = pages
        self._horizon = horizon
        self._lock = threading.Lock()
        self._scratch = search.new_scratch()
        self._history = new_history(horizon)
        self._last_page: tuple[int, Entry] | None = None

    def match(
        self, links: Links, documents: Sequence[Document], features: Sequence[bytes], stories: Array, alone: bool
    ) -> Placement:
        """Returns each row's story once events are considered, given its story by links alone. It writes nothing."""
        rows = np.flatnonzero(links.is_unique)
        batch = batch_of(rows, links, documents, features, stories)
        has_joined = np.zeros(len(rows), bool)
        with self._lock:
            self._catch_up()
            history = self._history = with_room(self._history, len(rows), len(batch.terms), self._horizon)
            committed = int(history.marks[COUNT])
            search.place_rows(history, batch, self._horizon, alone, search.RULE, self._scratch, has_joined)
            count = int(history.marks[COUNT])
            pages = dict(self._page(start, count) for start in range(committed, count, _PROFILES_A_PAGE))
            first_needed = int(history.profiles["number"][count - self._horizon]) if count >= self._horizon else 0
            truncate(history, committed)

        stories = stories.copy()
        stories[rows] = batch.profiles["story"]
        copies = np.flatnonzero(~links.is_unique & (links.linked_rows >= 0))
        stories[copies] = stories[links.linked_rows[copies]]
        return Placement(stories, rows[has_joined], pages, first_needed)

    def start_again(self) -> None:
        """Drops the history in memory, which the next call then reads from the store."""
        with self._lock:
            self._history, self._last_page = new_history(self._horizon), None

    def warm_up(self) -> None:
        """Compiles the kernels, and loads the stored profiles."""
        nothing = np.empty(0, np.int64)
        batch = search.NewMessages(
            np.empty(0, PROFILE), np.empty(0, np.uint32), np.zeros(1, np.int64), nothing, nothing
        )
        with self._lock:
            self._catch_up()
            history = self._history
            extend(history, batch.profiles, batch.terms)
            search.place_rows(history, batch, self._horizon, False, search.RULE, self._scratch, np.empty(0, bool))
            truncate(history, int(history.marks[COUNT]))

    def _page(self, start: int, count: int) -> tuple[int, Entry]:
        """Returns rows from `start` as a page: their count, their profiles, and their sampled terms."""
        history, end = self._history, min(start + _PROFILES_A_PAGE, count)
        sample = history.sample[history.sample_starts[start] : history.sample_starts[end]]
        value = (end - start).to_bytes(_COUNT_BYTES, "little") + history.profiles[start:end].tobytes()
        last_number = int(history.profiles["number"][end - 1])
        return last_number, (last_number, value + sample.astype("<u4", copy=False).tobytes())

    def _catch_up(self) -> None:
        """Adds the pages written since the last call. If the last one read is gone, starts again from none."""
        pages = self._pages.items(self._last_page[0] if self._last_page else 0)
        if self._last_page and next(pages, None) != self._last_page:
            self._history, self._last_page = new_history(self._horizon), None
            pages = self._pages.items()
        while some := list(itertools.islice(pages, _PAGES_AT_ONCE)):
            profiles, sample = _read_pages([value for _, (_, value) in some])
            self._history = with_room(self._history, len(profiles), len(sample), self._horizon)
            extend(self._history, profiles, sample)
            self._last_page = some[-1]


def _read_pages(values: Sequence[bytes]) -> tuple[Array, Array]:
    """Returns the profiles of all the pages, and their sampled terms."""
    profiles, sample = bytearray(), bytearray()
    for value in values:
        end = _COUNT_BYTES + int.from_bytes(value[:_COUNT_BYTES], "little") * PROFILE.itemsize
        profiles += value[_COUNT_BYTES:end]
        sample += value[end:]
    return np.frombuffer(profiles, PROFILE), np.frombuffer(sample, "<u4")


def batch_of(
    rows: Array, links: Links, documents: Sequence[Document], features: Sequence[bytes], stories: Array
) -> search.NewMessages:
    chosen = [documents[row] for row in rows.tolist()]
    profiles = np.zeros(len(rows), PROFILE)
    profiles["number"], profiles["story"], profiles["time"] = links.numbers[rows], stories[rows], links.times[rows]
    scopes = {scope: hash_text(scope) for scope in {document.scope for document in chosen}}
    profiles["scope"] = [scopes[document.scope] for document in chosen]
    profiles["outlet"] = [hash_outlet(name) >> 32 if name else 0 for name in map(outlet_of, chosen)]

    linked_rows = links.linked_rows[rows]
    outside_batch = np.where(links.linked_versions[rows] > 0, search.SETTLED, search.MAY_JOIN)
    batch_links = np.where(linked_rows >= 0, np.searchsorted(rows, linked_rows), outside_batch)
    term_bytes, starts = Ragged.of_bytes([packed_terms(features[row]) for row in rows.tolist()])
    first_live = links.first_live[rows].astype(np.int64)
    return search.NewMessages(profiles, term_bytes.view("<u4"), starts // 4, batch_links, first_live)
