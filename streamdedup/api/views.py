"""Gathers what the console's larger pages show: a story, the results of a search, and the pairs to review."""

import itertools
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamdedup.api.history import History, Pair
from streamdedup.decisions.entries import Entry, Page, Query, Text
from streamdedup.engine.engine import Engine, IndexedDocument
from streamdedup.kernels.jit import Array
from streamdedup.model import Document, Verdict
from streamdedup.stories.record import StoryRecord, TopStory

LONGEST_QUESTION_IN_A_URL = 300
_BARS = 60
_VERSIONS = 50
_COPIES = 200
_COPIES_OF_A_VERSION = 20
_OUTLETS = 200
_RESULTS = 20
_TITLE_SEARCHED = 150  # The log keeps only the start of a long title.
_MATCHES = 5
_SEARCH_SECONDS = 5
_PAIRS_TO_REVIEW = 12
_PAIRS_TRIED = 100
_CANDIDATES_TO_REVIEW = 500
_LONGEST_TO_REVIEW = 1_000_000  # Characters.
_LESSONS_COMPARED = 60
_FIGURE = re.compile(r"\d+")


class Bar(NamedTuple):
    """The messages of a story from `start` to `end`, which are in milliseconds."""

    start: int
    end: int
    messages: int
    delivered: int


class Version(NamedTuple):
    """A delivered message, or None if it has expired, and the newest few of its copies."""

    number: int
    entry: Entry | None
    copy_count: int
    copies: list[Entry]


class Story(NamedTuple):
    """`outlets` has each one's number of messages and its first. `next_outlets` is where their next page starts."""

    record: StoryRecord
    title: str
    best: Entry | None
    timeline: list[Bar]
    versions: list[Version]
    has_more_versions: bool
    outlets: list[tuple[int, Entry]]
    next_outlets: int | None


def describe_story(engine: Engine, record: StoryRecord, first_outlet: int) -> Story:
    log, everything = engine.log, Query(story=record.story, scope=record.scope)
    members = log.select(everything)
    withheld = members.with_verdict("duplicate")
    page = log.search(replace(everything, verdict="unique", limit=_VERSIONS))
    entries = {entry.verdict.version or 0: entry for entry in page.messages}
    copy_counts = {first.verdict.version or 0: count for count, first in withheld.count_by("version")}
    copies = withheld.last(_COPIES)
    versions = []
    for number in sorted(entries.keys() | copy_counts.keys())[-_VERSIONS:]:
        its_copies = [copy for copy in copies if copy.verdict.version == number][-_COPIES_OF_A_VERSION:]
        versions.append(Version(number, entries.get(number), copy_counts.get(number, 0), its_copies))

    end = first_outlet + _OUTLETS
    outlets = [each for each in members.count_by("outlet", end + 2) if each[1].outlet]
    mention = record.best or record.first
    best = log.search(Query(id=mention.id, scope=record.scope, source=mention.source, limit=1)).messages
    return Story(
        record=record,
        title=record.title or next((entry.title for entry in [*best, *page.messages] if entry.title), ""),
        best=best[0] if best else None,
        timeline=_timeline(members.times(), members.with_verdict("unique").times()),
        versions=versions,
        has_more_versions=page.next is not None,
        outlets=outlets[first_outlet:end],
        next_outlets=end if len(outlets) > end else None,
    )


def _timeline(times: Array, delivered_times: Array) -> list[Bar]:
    """Returns bars of equal length from the first time to the last, or none if those are the same."""
    if len(times) == 0 or np.min(times) == np.max(times):
        return []
    counts, edges = np.histogram(times, _BARS)
    delivered, _ = np.histogram(delivered_times, edges)
    bounds = edges.round().astype(int).tolist()
    return list(map(Bar, bounds, bounds[1:], counts.tolist(), delivered.tolist()))


class Match(NamedTuple):
    """The verdict that a pasted text would get in one scope, and the message that it came close to."""

    document: Document
    verdict: Verdict
    earlier: Entry | None
    earlier_text: Text | None


class Found(NamedTuple):
    """`unread` says why the question could not be compared as a text, if it could not.

    `unlogged` has the messages with its id that only the index knows, since they are older than the log.
    """

    stories: list[TopStory]
    by_id: Page
    unlogged: list[IndexedDocument]
    by_title: Page
    matches: list[Match]
    unread: str

    @property
    def is_empty(self) -> bool:
        return not (self.stories or self.by_id.messages or self.unlogged or self.by_title.messages or self.matches)


def search(history: History, question: str, scope: str | None, readings: Sequence[Document], unread: str) -> Found:
    """Takes `question` for an id, a URL, a story's id, words of a title and a text, all at once.

    `readings` are the documents that it could be, in each scope that is searched.
    """
    is_one_line = "\n" not in question
    record = history.story(question, scope) if re.fullmatch("[0-9a-f]{16}", question) else None
    by_id = by_title = Page([], None)
    if is_one_line:
        by_id = history.messages(Query(id=question, scope=scope, limit=_RESULTS))
    unlogged: list[IndexedDocument] = []
    if is_one_line and not by_id.messages:
        for each in {reading.scope for reading in readings}:
            unlogged += itertools.chain(*history.ask(each, partial(Engine.find, id_or_url=question, scope=each)))
    if len(title := question.partition("\n")[0]) <= LONGEST_QUESTION_IN_A_URL and re.search(r"\w", title):
        by_title = history.messages(Query(q=title[:_TITLE_SEARCHED], scope=scope, limit=_RESULTS))

    latest = history.messages(Query(scope=scope, limit=_RESULTS)).messages
    if any(entry.details.key for entry in latest) and not any(reading.key for reading in readings):
        unread = unread or "this feed compares messages only under one key, so paste a whole record as JSON"

    closest: dict[str, tuple[Document, Verdict]] = {}
    deadline = time.monotonic() + _SEARCH_SECONDS
    for document in readings:
        if time.monotonic() > deadline:
            unread = "there was no time to compare it in every scope; choose one"
            break
        verdict = history.judge(document)
        known = closest.get(document.scope)
        if verdict and verdict.nearest is not None and (not known or _closeness(verdict) > _closeness(known[1])):
            closest[document.scope] = document, verdict
    matches = []
    ranked = sorted(closest.values(), key=lambda each: _closeness(each[1]), reverse=True)
    for place, (document, verdict) in enumerate(ranked):
        earlier = history.nearest(verdict, document.scope)
        text = history.pair(earlier).text if earlier and place < _MATCHES else None
        matches.append(Match(document, verdict, earlier, text))
    stories = [TopStory(record, record.messages, record.title)] if record else []
    return Found(stories, by_id, unlogged, by_title, matches, unread)


def _closeness(verdict: Verdict) -> tuple[bool, float, float]:
    return verdict.is_duplicate, verdict.similarity or 0, verdict.score or 0


def pairs_to_review(history: History, scope: str | None) -> list[Pair]:
    """Returns the close calls that would teach most.

    A pair is worth more the less sure its verdict was, and the less its title is like that of any pair which was
    reviewed already or is chosen before it. So one template cannot fill the list.
    """
    close_calls = history.messages(Query(scope=scope, order="doubt", limit=_CANDIDATES_TO_REVIEW)).messages
    candidates = [entry for entry in close_calls if not entry.correction and _can_teach(entry)]
    shapes = [_shape(entry.title) for entry in candidates]
    sizes, rows_with = [len(shape) for shape in shapes], defaultdict(list)
    for row, shape in enumerate(shapes):
        for run in shape:
            rows_with[run].append(row)
    doubt = np.linspace(1, 0.5, len(candidates))
    novelty = np.ones(len(candidates))

    def discount_the_like_of(title: str) -> None:
        shape = _shape(title)
        shared = np.bincount([row for run in shape for row in rows_with.get(run, ())], minlength=len(shapes))
        np.minimum(novelty, np.maximum(1 - shared / np.clip(sizes, 1, len(shape) or 1), 0.01), out=novelty)

    for lesson in history.lessons(scope)[:_LESSONS_COMPARED]:
        discount_the_like_of(lesson.later.title or lesson.later.text)
    pairs: list[Pair] = []
    for _ in range(_PAIRS_TRIED):  # Some have lost a text, and with a method that stores none, all have.
        if len(pairs) == _PAIRS_TO_REVIEW or not doubt.any():
            break
        best = int(np.argmax(doubt * novelty))
        doubt[best] = 0
        pair = history.pair(candidates[best])
        if pair.text and pair.earlier_text and len(pair.text.text + pair.earlier_text.text) < _LONGEST_TO_REVIEW:
            pairs.append(pair)
            discount_the_like_of(pair.entry.title)
            doubt[[entry.verdict.nearest == pair.entry.verdict.nearest for entry in candidates]] = 0
    return pairs


def _can_teach(entry: Entry) -> bool:
    """Whether it was compared with another text. An identical copy is stored as its original, and teaches nothing."""
    return entry.verdict.nearest is not None and entry.details.text != entry.details.nearest


def _shape(title: str) -> set[str]:
    """Returns the runs of three characters at the start of a title, with all figures alike."""
    plain = _FIGURE.sub("0", title[:160].casefold())
    return {plain[start : start + 3] for start in range(len(plain) - 2)}
