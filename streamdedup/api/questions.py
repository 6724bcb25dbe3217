"""The questions and their answers, with nothing of HTTP in them."""

import ctypes
import dataclasses
import itertools
import json
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from streamdedup.api.history import History
from streamdedup.api.limits import ApiLimits
from streamdedup.api.refusals import Refusal, RefusalError, refusal_of_all
from streamdedup.api.shards import Shards
from streamdedup.decisions.entries import Entry, Query
from streamdedup.errors import InputError
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.records.registry import RegistryUnavailableError
from streamdedup.feeds.rejections import verdict_of
from streamdedup.feeds.settings import MOST_SCOPES, FeedSettings, Format
from streamdedup.model import Document, RawRecord, Reading, Verdict
from streamdedup.stories.record import StoryRecord
from streamdedup.text.diff import Piece, diff

# A query holds off the feed's writes, so a long list is asked a part at a time.
DOCUMENTS_AT_ONCE = 10
_LARGE_TEXT = 1_000_000  # Characters.
_LONGEST_TITLE = 300
_STORY_ID = re.compile(r"[0-9a-f]{16}")
# For a body that is not declared to be JSON. A headline can start with a bracket too.
_STARTS_AS_LIST = re.compile(rb'(?:\xef\xbb\xbf)?\s*\[\s*[]{"]')


@dataclass(frozen=True)
class Check:
    """A request's body, and what stands in for the rest of a Kafka record. `format` and `scope` override the feed's."""

    body: bytes
    is_json: bool = False
    format: Format | None = None
    scope: str | None = None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes]] = ()


Answer = Verdict | list[Verdict | Refusal]


class Delivery(Struct, frozen=True):
    """One message that was delivered as unique. `time` is in milliseconds since the Unix epoch."""

    id: str
    source: str
    time: int | None
    story: str
    version: int


class FoundDocument(Delivery, frozen=True):
    """The newest delivery with this id or URL. `earlier` has the others, newest first."""

    scope: str
    earlier: list[Delivery]


class Message(Verdict, frozen=True):
    """A verdict in the decision log. `title` is the title, or else the start of the text, cut to 160 characters.

    `correction` is the verdict that an editor gave it, if one did.
    """

    title: str = ""
    outlet: str = ""
    time: int | None = None
    source: str = ""
    correction: str | None = None

    @classmethod
    def of(cls, entry: Entry) -> "Message":
        return cls(
            **entry.verdict.to_dict(),
            title=entry.title,
            outlet=entry.outlet,
            time=entry.time,
            source=entry.source,
            correction=entry.correction,
        )


class MessagePage(Struct, frozen=True):
    """`next` is the `after` of the next page, or None on the last."""

    messages: list[Message]
    next: str | None


class MessageText(Struct, frozen=True):
    """A message's whole title and text, which are None if they are not stored.

    The diffs are with the message named by `nearest`, and are None unless both texts are stored. That one is all but
    the `added` pieces, and this one all but the `dropped`.
    """

    message: Message
    url: str
    title: str | None
    text: str | None
    title_diff: list[Piece] | None
    text_diff: list[Piece] | None


class ListedCorrection(Struct, frozen=True):
    """`verdict` is the editor's, and `judged` was the judge's. They are the same in a confirmation."""

    id: str
    scope: str
    source: str
    verdict: str
    judged: str
    title: str
    nearest: str | None


class CorrectionList(Struct, frozen=True):
    """The shares are cross-validated over the corrections of all scopes, and are None while there are too few."""

    corrections: list[ListedCorrection]
    right_with: float | None
    right_without: float | None


class Questions:
    """Thread-safe. Each question blocks on the index. A look-up raises RefusalError if it cannot be answered.

    `pace` is called between the steps of a long question, and may block too.
    """

    def __init__(self, feed: FeedSettings, shards: Shards, limits: ApiLimits, pace: Callable[[], None]) -> None:
        self.has_scopes = bool(feed.scope_field)
        self._feed, self._shards, self._limits, self._pace = feed, shards, limits, pace
        self._history = History(shards)
        self._large_text_lock = threading.Lock()
        # A reader of its own, so that no question waits in the feed's queue of pages, or the other way round.
        self._reader = RecordReader(dataclasses.replace(feed, workers=1), quiet=True)
        self._feed_without_scopes = dataclasses.replace(feed, scope_field=())

    def close(self) -> None:
        self._reader.close()

    def check_all(self, checks: Sequence[Check]) -> list[Answer | RefusalError]:
        """Returns, for each request, the verdicts that its records would get if each were the feed's next.

        Requests are taken together because ten documents cost the index about twice what one does.
        """
        results: dict[int, Answer | RefusalError] = {}
        waiting: dict[int, list[Reading]] = {}
        lists = set()
        for place, check in enumerate(checks):
            try:
                values = self._split_list(check)
                waiting[place] = _in_each_scope(self._read([check.body] if values is None else values, check))
                if values is not None or len(waiting[place]) > 1:
                    lists.add(place)
            except RefusalError as error:
                results[place] = error
            # A small body can inflate to a large text, and those must not pile up.
            if place == len(checks) - 1 or _length_of(itertools.chain(*waiting.values())) > _LARGE_TEXT:
                answers = iter(self._judge(list(itertools.chain(*waiting.values()))))
                for each, readings in waiting.items():
                    results[each] = _answer(list(itertools.islice(answers, len(readings))), is_list=each in lists)
                waiting = {}
        return [results[place] for place in range(len(checks))]

    def read_pasted(self, text: str) -> tuple[list[Document], str]:
        """Returns the documents that a pasted text could be, or none and the reason.

        Nothing marks its title, so a lone line is also tried as one, and so is the first of several.
        """
        if len(text) > _LARGE_TEXT:
            return [], f"it is over {_LARGE_TEXT:,} characters; paste a part of it"
        try:
            is_record = isinstance(json.loads(text, strict=False), dict)
        except (ValueError, RecursionError):
            is_record = False
        if is_record:
            [reading] = self._read([text.encode()], Check(b"", format="json"), self._feed_without_scopes)
            return ([reading], "") if isinstance(reading, Document) else ([], reading.reason)
        title, _, rest = text.partition("\n")
        whole = Document("pasted", text)  # With no time, it is judged at the feed's own, however old that is.
        if len(title) > _LONGEST_TITLE:
            return [whole], ""
        return [replace(whole, title=title, text=rest.strip()), whole], ""

    def story(self, story: str, scope: str | None) -> StoryRecord:
        self._refuse_stray_scope(scope)
        if not _STORY_ID.fullmatch(story):
            raise RefusalError("not-found", "no story has such an id; take one from a verdict's `story`")
        if record := self._history.story(story, scope):
            return record
        raise RefusalError("not-found", "no story in the window has a record under this id")

    def best_text(self, story: str, scope: str | None) -> MessageText:
        record = self.story(story, scope)
        best = record.best or record.first
        return self.text(best.id, record.scope or None, best.source)

    def messages(self, query: Query) -> MessagePage:
        self._refuse_stray_scope(query.scope)
        page = self._history.messages(query)
        return MessagePage(list(map(Message.of, page.messages)), page.next)

    def text(self, id_or_url: str, scope: str | None, source: str | None) -> MessageText:
        self._refuse_stray_scope(scope)
        entry = self._history.find(id_or_url, scope, source or None)
        if entry is None:
            raise RefusalError("not-found", "no message in the decision log has this id or URL")
        _, own, _, earlier = self._history.pair(entry)
        diffs = (diff(earlier.title, own.title), diff(earlier.text, own.text)) if own and earlier else (None, None)
        return MessageText(Message.of(entry), entry.url, own.title if own else None, own.text if own else None, *diffs)

    def corrections(self, scope: str | None) -> CorrectionList:
        self._refuse_stray_scope(scope)
        listed = []
        for lesson in self._history.lessons(scope):
            later, nearest = lesson.later, lesson.earlier.id if lesson.earlier else None
            verdicts = lesson.verdict, lesson.judged
            listed.append(ListedCorrection(later.id, lesson.scope, later.source, *verdicts, later.title, nearest))
        _, right_with, right_without = History.as_held(self._shards).worth()
        return CorrectionList(listed, right_with, right_without)

    def corrected_pairs(self, scope: str | None) -> list[dict[str, Any]]:
        """Returns rows that `evaluate` reads, oldest first."""
        self._refuse_stray_scope(scope)
        return [lesson.as_pair() for lesson in self._history.lessons(scope)[::-1] if lesson.earlier]

    def document(self, id_or_url: str, scope: str | None) -> FoundDocument:
        self._refuse_stray_scope(scope)
        if scope is None and self.has_scopes:
            raise RefusalError("bad-request", "this feed has scopes, so name one with the parameter `scope`")
        with self._shards.borrow(self._shards.number_of(scope or "")) as engine:
            found = engine.find(id_or_url, scope or "")
        if not found:
            raise RefusalError(
                "not-found",
                "no delivered document in the window has this id or URL; /v1/messages finds a withheld one too",
            )
        newest, *earlier = [Delivery(each.id, each.source, each.time, each.story, each.version) for each in found]
        return FoundDocument(newest.id, newest.source, newest.time, newest.story, newest.version, scope or "", earlier)

    def _refuse_stray_scope(self, scope: str | None) -> None:
        """Nothing is ever found in a scope that the feed cannot have, and `unique` would then mislead."""
        if scope is not None and not self.has_scopes:
            raise RefusalError("bad-request", "this feed has no --scope-field, so leave out the parameter `scope`")

    def _split_list(self, check: Check) -> list[bytes] | None:
        """Returns the records of a JSON list, where a string is a message's whole value, or None for one record."""
        may_be_json = (check.format or self._feed.format) in ("auto", "json")
        if not check.is_json and not (may_be_json and _STARTS_AS_LIST.match(check.body)):
            return None
        try:
            items = json.loads(check.body, strict=False)
            if not isinstance(items, list):
                return None
            if len(items) > self._limits.list_length:
                raise RefusalError("bad-request", f"a list may have {self._limits.list_length} records; send several")
            texts = [item if isinstance(item, str) else json.dumps(item, ensure_ascii=False) for item in items]
        except (ValueError, RecursionError) as error:
            raise RefusalError("bad-request", f"the body is not valid JSON: {error}") from None
        return [text.encode(errors="backslashreplace") for text in texts]

    def _read(self, values: list[bytes], check: Check, feed: FeedSettings | None = None) -> list[Reading]:
        self._refuse_stray_scope(check.scope)
        now = int(time.time() * 1000)  # As a producer would stamp it.
        raws = [RawRecord(value, f"request:{n}", now, check.key, check.headers) for n, value in enumerate(values, 1)]
        feed = feed or (self._feed if check.scope is None else self._feed_without_scopes)
        most_bytes, seconds = self._limits.text_bytes, self._limits.answer_seconds / 2
        try:
            readings = self._reader.read_some(raws, check.format, feed, most_bytes=most_bytes, seconds=seconds).results
        except RegistryUnavailableError:  # Its text can name the registry's address, which is not for callers.
            raise RefusalError("unavailable", "the Schema Registry does not answer; ask again") from None
        except InputError as error:
            raise RefusalError("unavailable", str(error)) from None
        if len(readings) < len(raws):
            raise RefusalError(
                "too-large", f"the list is too much to read at once; send its first {len(readings)} records alone"
            )
        if check.scope is None:
            return readings
        return [replace(each, scope=check.scope) if isinstance(each, Document) else each for each in readings]

    def _judge(self, readings: list[Reading]) -> list[Verdict | Refusal]:
        answers: dict[int, Verdict | Refusal] = {}
        by_shard: dict[int, dict[int, Document]] = defaultdict(dict)
        for place, reading in enumerate(readings):
            if isinstance(reading, Document):
                try:
                    by_shard[self._shards.number_of(reading.scope)][place] = reading
                except RefusalError as error:
                    answers[place] = error.refusal
            else:
                answers[place] = verdict_of(reading)
        for number, documents in by_shard.items():
            try:
                answers.update(zip(documents, self._query(number, list(documents.values())), strict=True))
            except RefusalError as error:
                answers.update(dict.fromkeys(documents, error.refusal))
        return [answers[place] for place in range(len(readings))]

    def _query(self, shard: int, documents: list[Document]) -> list[Verdict]:
        is_large = _length_of(documents) > _LARGE_TEXT
        step = 1 if max(len(document.text) for document in documents) > _LARGE_TEXT else DOCUMENTS_AT_ONCE
        verdicts = []
        for start in range(0, len(documents), step):
            self._pace()
            with self._alone() if is_large else nullcontext(), self._shards.borrow(shard) as engine:
                verdicts += engine.query(documents[start : start + step])
        return verdicts

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Judging takes many times a text's size in memory. So large ones take turns, and give it back at once."""
        with self._large_text_lock:
            try:
                yield
            finally:
                if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
                    trim(0)


def without_quotations(answer: Any) -> Any:
    """Returns an `Answer`, or one of its items, with nothing that quotes a stored text."""
    if isinstance(answer, list):
        return list(map(without_quotations, answer))
    if not isinstance(answer, Verdict) or answer.nearest is None:
        return answer
    reason = "the reason quotes a stored text, which needs a token" if '"' in answer.reason else answer.reason
    return replace(answer, reason=reason, changes=None)


def _length_of(readings: Iterable[Reading]) -> int:
    return sum(len(reading.text) for reading in readings if isinstance(reading, Document))


def _in_each_scope(readings: Sequence[Reading]) -> list[Reading]:
    """A record with several scopes gets an answer for each, as it gets an output record for each."""
    expanded: list[Reading] = []
    for reading in readings:
        expanded += reading.in_each_scope() if isinstance(reading, Document) else [reading]
    if len(expanded) > len(readings) and (len(expanded) > MOST_SCOPES or _length_of(expanded) > ApiLimits.text_bytes):
        raise RefusalError("too-large", "that is too much to judge in so many scopes at once; name one with `scope`")
    return expanded


def _answer(answers: list[Verdict | Refusal], is_list: bool) -> Answer | RefusalError:
    """In a list, a refusal stands in for a record whose shard cannot answer, unless that is so for them all."""
    if error := refusal_of_all(answers):
        return error
    return answers if is_list else cast(Verdict, answers[0])
