"""The public library: a small interface over the engine."""

import numbers
import time as wall_clock
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Self

from msgspec.structs import replace

from streamdedup.decisions.corrections import Correction
from streamdedup.engine.engine import Engine, IndexStats
from streamdedup.errors import InputError, SettingsError
from streamdedup.index.records import LONGEST_LABEL
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, RawRecord, Rejection, Verdict
from streamdedup.stories.settings import StorySettings

if TYPE_CHECKING:
    from streamdedup.feeds.reader import RecordReader

_BATCH = 4096
_SURELY_SHORT = LONGEST_LABEL // 4  # Characters, each of which takes at most four bytes.


class Deduplicator:
    """Tells whether each text repeats an earlier one. Use it from one thread at a time.

    >>> with Deduplicator() as dedup:
    ...     first = dedup.check("Marlow Bay port reopens after the storm", id="a")
    ...     dedup.check("MARLOW BAY PORT REOPENS AFTER THE STORM!", id="b").duplicate_of
    'a'

    The index is kept in the directory `state`; with none, it is temporary. Bad arguments raise `InputError` or
    `SettingsError`, and a directory that cannot be used raises `StateError`.
    """

    def __init__(
        self,
        state: str | PathLike[str] | None = None,
        match: MatchSettings | None = None,
        index: IndexSettings | None = None,
        *,
        stories: StorySettings | None = None,
    ) -> None:
        _require_type("state", state, str, PathLike)
        _require_type("match", match, MatchSettings)
        _require_type("index", index, IndexSettings)
        _require_type("stories", stories, StorySettings)
        self._engine = Engine(state, match, index, stories)
        self._html_reader: RecordReader | None = None

    def check(
        self,
        text: str | None = None,
        *,
        id: str | None = None,
        title: str = "",
        time: datetime | None = None,
        scope: str = "",
        html: str | bytes | None = None,
    ) -> Verdict:
        """Judges one text, or the article in the page `html`, and remembers it if it is unique.

        `time` defaults to now, and `id` to a running number. A page with no article is a dead letter.
        """
        document = self._document(text, id, title, time, scope, html)
        return document if isinstance(document, Verdict) else self._check([document])[0]

    def query(
        self,
        text: str | None = None,
        *,
        id: str | None = None,
        title: str = "",
        time: datetime | None = None,
        scope: str = "",
        html: str | bytes | None = None,
    ) -> Verdict:
        """Returns the verdict that `check` would give, and remembers nothing."""
        document = self._document(text, id, title, time, scope, html)
        return document if isinstance(document, Verdict) else self._engine.query([document])[0]

    def check_many(self, documents: Iterable[Document]) -> list[Verdict]:
        """Does as `check` on each in turn, many times faster. If any document is malformed, none is remembered."""
        return [verdict for batch in _batches(documents) for verdict in self._check(batch)]

    def query_many(self, documents: Iterable[Document]) -> list[Verdict]:
        """Does as `query` on each, so the documents are not compared with each other."""
        return [verdict for batch in _batches(documents) for verdict in self._engine.query(batch)]

    def correct(self, id: str, verdict: Literal["unique", "duplicate"] | None, *, scope: str = "") -> Verdict | None:
        """Gives the newest message with this id the right verdict, and teaches the judge. None undoes a correction.

        Returns the message's verdict as it then stands, or None if it has left the window. Raises `InputError` if
        there is no such message, or nothing that it could be a copy of.
        """
        if verdict not in ("unique", "duplicate", None) or not isinstance(id, str) or not isinstance(scope, str):
            raise InputError("give an id and a scope as strings, and a verdict of 'unique', 'duplicate' or None")
        decision = self._engine.correct([Correction(id, scope, verdict)])
        (outcome,) = decision.corrected
        if outcome.problem:
            raise InputError(f"cannot correct {id!r}: {outcome.problem}")
        self._engine.apply(decision.changes, self._engine.position)
        return outcome.entry.verdict if outcome.entry else None

    def corrections(self) -> list[dict[str, Any]]:
        """Returns the stored corrections, oldest first, as rows that `evaluate` reads."""
        return [lesson.as_pair() for lesson in self._engine.lessons]

    def stats(self) -> IndexStats:
        """Returns the size of the index, and the work of its look-ups since it was opened."""
        return self._engine.stats()

    def close(self) -> None:
        """Releases the state directory, or deletes a temporary one."""
        self._engine.close()
        if self._html_reader:
            self._html_reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check(self, batch: list[Document]) -> list[Verdict]:
        engine = self._engine
        decision = engine.decide(engine.prepare(batch))
        engine.apply(decision.changes, engine.position)
        engine.sweep()
        return decision.verdicts

    def _document(
        self, text: str | None, id: str | None, title: str, time: datetime | None, scope: str, html: str | bytes | None
    ) -> Document | Verdict:
        """Returns a dead letter's verdict for a page that cannot be read."""
        id = str(self._engine.last_number + 1) if id is None else id
        if html is not None:
            if text is not None:
                raise InputError("give either text or html, not both")
            page = self._read_page(html)
            if isinstance(page, Rejection):
                return Verdict(id, "dead-letter", reason=page.reason)
            text, title = page.text, title or page.title
        if text is None:
            raise InputError("text must be a string, unless html is given")
        now = _now()
        return _checked_document(
            Document(id, text, title, now if time is None else _in_milliseconds(time, now), scope), now
        )

    def _read_page(self, html: str | bytes) -> Document | Rejection:
        from streamdedup.feeds.reader import RecordReader  # Most programs never need the HTML parser.
        from streamdedup.feeds.settings import FeedSettings

        if not isinstance(html, str | bytes):
            raise InputError(f"html must be a string or bytes, not {type(html).__name__}")
        self._html_reader = self._html_reader or RecordReader(FeedSettings(format="html", workers=1))
        content = html.encode("utf-8", "replace") if isinstance(html, str) else html
        return self._html_reader.read([RawRecord(content, "html")])[0]


def _batches(documents: Iterable[Document]) -> Iterator[list[Document]]:
    checked = _checked_documents(documents, _now())
    for start in range(0, len(checked), _BATCH):
        yield checked[start : start + _BATCH]


def _now() -> int:
    return int(1000 * wall_clock.time())


def _require_type(name: str, value: object, *kinds: type) -> None:
    """Raises `SettingsError` unless `value` is None or of one of the kinds."""
    if value is not None and not isinstance(value, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise SettingsError(f"{name} must be a {wanted}, not {type(value).__name__}")


def _checked_documents(documents: Iterable[Document], now: int) -> list[Document]:
    """Returns each as `_checked_document` does. An error names the row."""
    if isinstance(documents, str | bytes) or not isinstance(documents, Iterable):
        raise InputError(f"expected a list of Documents, not {type(documents).__name__}")
    checked = []
    for row, document in enumerate(documents):
        try:
            checked.append(_checked_document(document, now))
        except InputError as error:
            raise InputError(f"row {row}: {error}") from None
    return checked


def _checked_document(document: Document, now: int) -> Document:
    """Returns the document with its time in milliseconds and no later than `now`. Raises `InputError` if malformed."""
    if not isinstance(document, Document):
        raise InputError(f"expected a Document, not {type(document).__name__}")
    if not type(document.id) is type(document.text) is type(document.title) is type(document.scope) is str:
        document = _with_strings(document, "id", "text", "title", "scope")
    if not type(document.source) is type(document.outlet) is type(document.url) is str:
        document = _with_strings(document, "source", "outlet", "url")
    if len(document.id) + len(document.source) > _SURELY_SHORT:
        for label in (document.id, document.source):
            if len(label.encode("utf-8", "surrogatepass")) > LONGEST_LABEL:
                raise InputError(f"a document's id and source may each take at most {LONGEST_LABEL:,} bytes")
    if document.time is None or (type(document.time) is int and document.time <= now):
        return document
    return replace(document, time=_in_milliseconds(document.time, now))


def _in_milliseconds(time: object, now: int) -> int | None:
    """Returns a time as epoch milliseconds, no later than `now`, or None if it is missing."""
    if _is_missing(time):
        return None
    if isinstance(time, datetime):
        # A time with no zone is local, but the system cannot convert every date, such as one in the year 1.
        is_ordinary = time.tzinfo is not None or 1970 < time.year < 9999
        return min(int(1000 * (time if is_ordinary else time.replace(tzinfo=UTC)).timestamp()), now)
    if isinstance(time, numbers.Real):
        return int(max(min(float(time), now), -now))
    raise InputError(f"a document's time must be a datetime or epoch milliseconds, not {type(time).__name__}")


def _with_strings(document: Document, *names: str) -> Document:
    """Requires these fields to be strings. One that only describes the document may also be missing."""
    for name in names:
        value = getattr(document, name)
        if name in ("title", "outlet", "url") and _is_missing(value):
            document = replace(document, **{name: ""})
        elif not isinstance(value, str):
            raise InputError(f"a document's {name} must be a string, not {type(value).__name__}")
    return document


def _is_missing(value: object) -> bool:
    """Tells None, and the NaN and NaT that pandas puts in an empty cell, which differ from themselves."""
    return value is None or (isinstance(value, float | datetime) and value != value)
