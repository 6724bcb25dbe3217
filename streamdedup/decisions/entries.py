"""What the decision log is asked, and what it answers. Times are milliseconds since the Unix epoch."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from streamdedup.model import Outcome, Verdict

Choice = Literal["unique", "duplicate"]


class DeadLetter(NamedTuple):
    """A record that could not be judged. `row` counts the documents that came before it in its batch."""

    row: int
    id: str
    reason: str
    source: str
    time: int | None = None


class Text(NamedTuple):
    title: str
    text: str


class Details(Struct, array_like=True, frozen=True, gc=False):
    """The part of an entry that no query filters by, as it is stored. Only the engine needs it.

    `judged` holds the fields of the judge's `Verdict`, and `corrected` those of the verdict that a correction put in
    its place. `length` is that of the text. `text` and `nearest` are the numbers under which this message's text and
    its nearest's are stored, or 0. `renumbered` lists the numbers under which corrections have indexed it.
    """

    judged: list[Any]
    outlet: str
    url: str
    scope: str
    source: str
    key: str
    length: int
    text: int
    nearest: int
    correction: Choice | None = None
    corrected: list[Any] | None = None
    renumbered: tuple[int, ...] = ()


class Entry(Struct, frozen=True, gc=False):
    """One message and what became of it.

    `verdict` is the judge's, unless a `correction` has changed it. `title` is the message's title, or else the start
    of its text. Sorting entries by `cursor` puts them in their query's order, even if they are from several shards.
    `number` is the one that the clock gave the message, and `serial` counts the log's entries.
    """

    verdict: Verdict
    title: str
    outlet: str
    url: str
    scope: str
    time: int | None
    source: str
    correction: Choice | None
    cursor: str
    number: int
    serial: int
    details: Details

    @property
    def judged(self) -> Verdict:
        """The judge's verdict, whatever a correction has made of it."""
        return Verdict(*self.details.judged)


class Query(Struct, frozen=True):
    """Which entries to find. A filter that is None lets all through.

    `id` also matches a message's address. Each word of `q` must begin a word of the title, in any case. `since` is
    inclusive and `until` exclusive. `newest` goes by arrival, and `doubt` puts the scores nearest the threshold first.
    `after` is the `next` of the page before.
    """

    id: str | None = None
    verdict: Outcome | None = None
    story: str | None = None
    scope: str | None = None
    outlet: str | None = None
    q: str | None = None
    since: int | None = None
    until: int | None = None
    source: str | None = None
    order: Literal["newest", "doubt"] = "newest"
    limit: int = 50
    after: str | None = None


class Page(NamedTuple):
    """Some of a query's results. `next` is None if there are no more."""

    messages: list[Entry]
    next: str | None

    @classmethod
    def merged(cls, pages: Iterable["Page"], limit: int) -> "Page":
        """Joins the answers of several shards to one query."""
        pages = list(pages)
        entries = sorted((entry for page in pages for entry in page.messages), key=lambda entry: entry.cursor)
        has_more = len(entries) > limit or any(page.next for page in pages)
        entries = entries[:limit]
        return cls(entries, entries[-1].cursor if has_more and entries else None)
