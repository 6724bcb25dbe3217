"""Reads batches of raw records as documents. This is the way into the package for all but files."""

import atexit
import functools
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, cast

import msgspec
from msgspec.structs import replace

from streamdedup.errors import InputError, SettingsError
from streamdedup.feeds.html.markup import Markup, Selectors
from streamdedup.feeds.html.pool import Limits, PagePool, default_workers
from streamdedup.feeds.records import cleaning
from streamdedup.feeds.records.documents import DocumentBuilder
from streamdedup.feeds.records.fields import Paths
from streamdedup.feeds.records.payloads import PayloadDecoder
from streamdedup.feeds.records.times import EARLIEST_TIME
from streamdedup.feeds.settings import ROLES, FeedSettings, Format
from streamdedup.model import Document, RawRecord, Reading, Rejection

log = logging.getLogger(__name__)

_PART_BYTES = 16 << 20
# A page may take this many times the largest record's size in memory, and never less than with the default size.
_MEMORY_FACTOR = 24
_CLOCK_SKEW_MS = 60_000
_MOST_LAYOUTS_LOGGED = 8


class ReadResult(NamedTuple):
    """A result for each of a batch's first records, and how many of those had a time that could not be used."""

    results: list[Reading]
    future_times: int
    unreadable_times: int


class RecordReader:
    """Reads records as `settings` say. Any number of threads may call it. Close it, to end its HTML workers.

    `future_times` and `unreadable_times` are totals, and `fields_chosen` describes the first few kinds of record.
    A `quiet` reader logs none of that. A `pool` that is passed in stays its owner's to close. `clock` gives the wall
    time in seconds.
    """

    def __init__(
        self,
        settings: FeedSettings,
        *,
        quiet: bool = False,
        pool: PagePool | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.future_times = 0
        self.unreadable_times = 0
        self.fields_chosen: tuple[str, ...] = ()
        self._settings, self._quiet, self._clock = settings, quiet, clock
        self._lock = threading.Lock()  # Guards the three public attributes.
        self._selectors = _checked_selectors(settings)
        self._payloads = PayloadDecoder(settings, clock)
        self._builders: dict[tuple[Paths, ...], DocumentBuilder] = {}
        memory = _MEMORY_FACTOR * max(settings.max_record_size, FeedSettings.max_record_size)
        self._limits = Limits(settings.page_deadline.total_seconds(), memory)
        self._pool = pool or PagePool(settings.workers or default_workers(memory))
        self._owns_pool = pool is None

    def read(
        self, raws: Sequence[RawRecord], format: Format | None = None, settings: FeedSettings | None = None
    ) -> list[Reading]:
        """Returns one result for each record, in order, however long that takes. Raises as `read_some` does."""
        results: list[Reading] = []
        while len(results) < len(raws):
            results += self.read_some(raws[len(results) :], format, settings, seconds=math.inf).results
        return results

    def read_some(
        self,
        raws: Sequence[RawRecord],
        format: Format | None = None,
        settings: FeedSettings | None = None,
        *,
        most_bytes: int = _PART_BYTES,
        seconds: float = 1.0,
    ) -> ReadResult:
        """Reads the first records: usually all, and at least one. The caller passes the rest again.

        It stops once their texts, decompressed, pass `most_bytes`, or once `seconds` are over and the pages in hand
        are done. It blocks on the HTML workers and the Schema Registry. Bad data never raises.
        RegistryUnavailableError means that the same records should be read again later.

        `settings` may name other fields for these records than the reader's own do. Nothing else in it may differ.
        """
        until = time.monotonic() + seconds
        format = format or self._settings.format
        results = _read_fields(self._builder_for(settings or self._settings), raws, format, most_bytes, until)
        pages = cleaning.clean_all(results, format == "html", self._selectors)
        if pages:
            self._read_html(results, pages, until)
        future, unreadable = self._settle_times(results, raws)
        self._note_times(future, unreadable)
        return ReadResult(results, future, unreadable)

    def close(self) -> None:
        if self._owns_pool:
            self._pool.close()
        self._payloads.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _builder_for(self, settings: FeedSettings) -> DocumentBuilder:
        paths = tuple(getattr(settings, f"{role}_field") for role in ROLES)
        if paths not in self._builders:
            self._builders[paths] = DocumentBuilder(settings, self._payloads, self._note_layout)
        return self._builders[paths]

    def _read_html(self, results: list[Reading], pages: dict[int, Markup], until: float) -> None:
        """Completes `results` in place, and cuts it short at the first page that there was no time for."""
        places = list(pages)
        outcomes = self._pool.read(list(pages.values()), self._limits, until)
        for place, outcome in zip(places, outcomes, strict=False):
            results[place] = cleaning.complete(cast(Document, results[place]), pages[place], outcome)
        if len(outcomes) < len(places):
            del results[places[len(outcomes)] :]

    def _settle_times(self, results: list[Reading], raws: Sequence[RawRecord]) -> tuple[int, int]:
        """Mends, in place, times that are missing, absurd or in the future. Returns the two counts."""
        now = int(self._clock() * 1000)
        needs_time = bool(self._settings.time_field)
        future = unreadable = 0
        for place, result in enumerate(results):
            if not isinstance(result, Document):
                continue
            moment = result.time
            is_sound = not needs_time if moment is None else EARLIEST_TIME <= moment <= now
            if is_sound:
                continue
            if moment is None or moment < EARLIEST_TIME:
                # That is no reason to lose a story: the record's timestamp stands in, unless it is absurd too.
                unreadable += 1
                timestamp = raws[place].timestamp
                moment = timestamp if timestamp and timestamp >= EARLIEST_TIME else None
            if moment is not None and moment > now:
                if moment > now + _CLOCK_SKEW_MS:
                    future += 1
                moment = now
            results[place] = replace(result, time=moment)
        return future, unreadable

    def _note_times(self, future: int, unreadable: int) -> None:
        with self._lock:
            is_first = unreadable > 0 and self.unreadable_times == 0
            self.future_times += future
            self.unreadable_times += unreadable
        if is_first and not self._quiet:
            wanted = " or ".join(self._settings.time_field) or "its timestamp"
            log.warning("a record has no readable time in %s; such records are judged by when they arrived", wanted)

    def _note_layout(self, description: str) -> None:
        with self._lock:
            if description in self.fields_chosen or len(self.fields_chosen) >= _MOST_LAYOUTS_LOGGED:
                return
            self.fields_chosen += (description,)
        if not self._quiet:
            log.info("fields chosen: %s", description)


def emitted_text(document: Document) -> bytes:
    """Returns the JSON that `--emit text` writes in place of a record."""
    return msgspec.json.encode(emitted_fields(document))


def emitted_fields(document: Document) -> dict[str, str | None]:
    """Returns what was extracted from a record, and its scope if it has one."""
    text = cleaning.readable_text(document)
    fields = {"id": document.id, "title": document.title, "text": text, "url": document.url or None}
    return fields | {"scope": document.scope} if document.scope else fields


def extract(content: str | bytes, *, url: str = "", include_selector: str = "", exclude_selector: str = "") -> Document:
    """Returns the `title`, `text` and `url` that would be judged for a page, a JSON record or a text.

    `url` is where a page was fetched, and the selectors are CSS. HTML is read in a worker process, which lasts until
    the program ends. Raises InputError for what would be a dead letter, and SettingsError for a bad selector.
    """
    if not isinstance(content, str | bytes):
        raise InputError(f"content must be a string or bytes, not {type(content).__name__}")
    settings = FeedSettings(
        id_field=("@key",) if url else (),  # An id that is an address is also the record's URL.
        include_selector=(include_selector,) if include_selector else (),
        exclude_selector=(exclude_selector,) if exclude_selector else (),
    )
    value = content.encode(errors="replace") if isinstance(content, str) else content
    with RecordReader(settings, quiet=True, pool=_shared_pool(os.getpid())) as reader:
        [reading] = reader.read([RawRecord(value, "content", key=url.encode(errors="replace"))])
    if isinstance(reading, Rejection):
        raise InputError(reading.reason)
    return replace(reading, text=cleaning.readable_text(reading))


@functools.cache
def _shared_pool(process: int) -> PagePool:
    """Returns the pool of one process. A forked child cannot use its parent's."""
    pool = PagePool(1)
    atexit.register(pool.close)
    return pool


def _checked_selectors(settings: FeedSettings) -> Selectors:
    selectors = Selectors.parse(settings.include_selector, settings.exclude_selector)
    for name, rules in selectors._asdict().items():
        for _, css in rules:
            from streamdedup.feeds.html.pages import is_valid_selector  # Few feeds need the parser in this process.

            if not is_valid_selector(css):
                raise SettingsError(f"{name}-selector: {css!r} is not a CSS selector, such as article or .story-body")
    return selectors


def _read_fields(
    builder: DocumentBuilder, raws: Sequence[RawRecord], format: Format, most_bytes: int, until: float
) -> list[Reading]:
    """Returns a result for each of the first records.

    Once one turns out to be flat, the rest are tried as flat records with the same fields. Only the others can be
    compressed or wait for the registry, so only they count towards the limits.
    """
    results: list[Reading | None] = [None] * len(raws)
    has_tried_flat = False
    size = 0
    for place, result in enumerate(results):
        if result is not None:
            continue
        if place > 0 and (size >= most_bytes or time.monotonic() > until):
            del results[place:]
            break
        result, flat_reader = builder.build(raws[place], format)
        results[place] = result
        if isinstance(result, Document):
            size += len(result.title) + len(result.text)
        if flat_reader and not has_tried_flat:
            results[place + 1 :] = flat_reader.read(raws[place + 1 :])
            has_tried_flat = True
    return cast("list[Reading]", results)
