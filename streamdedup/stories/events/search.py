"""Places a batch's messages in stories, one after another.

A message's heaviest terms name its nearest earlier messages, and those name the candidate stories. A story is scored
by the mean log-odds over its nearest and its latest members, so that no single look-alike or digest draws a message
in. A larger story gets a small bonus, which keeps a big event from splitting.
"""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.index.clock import COUNT_BITS
from streamdedup.kernels.jit import Array, kernel, mix, prefetch, tight, u64
from streamdedup.stories.events.history import (
    COUNT,
    FILED_TERMS,
    KEYS,
    OLDEST,
    SAMPLE_SIZE,
    STORY_PLACE,
    History,
    append,
    bucket_of,
    first_row_from,
    move_oldest,
    tag_of,
    term_key,
)
from streamdedup.stories.events.profiles import (
    LARGEST_SAMPLE,
    LOOKUP_SLOTS,
    PROFILE_TERMS,
    WEIGHTS,
    index_terms,
    measure,
    size_of,
    weigh,
)

_POSTINGS_A_TERM = 20
_NEAREST = 8
_CANDIDATE_STORIES = 4
_LATEST_MEMBERS = 8
_COUNTED_MEMBERS = 16
_MOST_STEPS = 48  # Along a story's bucket, which other keys share.
_LEAST_SHARED_TERMS = 3
_FOUND_SLOTS = 512
_A_DAY = 86_400_000 << COUNT_BITS  # In document numbers.

# Every message is sampled for the document frequencies until the sample is this large, and then one in so many.
_FULL_SAMPLE = 8192
_SAMPLED_ONE_IN = 16

# A row that is not linked to another of its batch may join any story, or has its story already.
MAY_JOIN, SETTLED = -1, -2


class Rule(NamedTuple):
    """A message joins the story with the highest `log-odds + size_bonus * ln(members)`, if above `threshold`."""

    weights: Array
    size_bonus: float
    threshold: float


RULE = Rule(np.array(list(WEIGHTS.values())), size_bonus=0.3, threshold=0.0)


class NewMessages(NamedTuple):
    """A batch's unique messages. `links` holds an earlier row, `MAY_JOIN` or `SETTLED`.

    `profiles` comes with all but terms and weights, and with the story that the row has if it joins no other.
    """

    profiles: Array
    terms: Array
    term_starts: Array
    links: Array
    first_live: Array


class Scratch(NamedTuple):
    weights: Array
    lookup: Array
    signals: Array
    cursors: Array
    tags: Array
    found_rows: Array
    found_overlaps: Array
    nearest_rows: Array
    nearest_overlaps: Array


def new_scratch() -> Scratch:
    return Scratch(
        weights=np.empty(PROFILE_TERMS),
        lookup=np.empty(LOOKUP_SLOTS, np.int8),
        signals=np.empty(len(WEIGHTS)),
        cursors=np.empty(FILED_TERMS, np.int32),
        tags=np.empty(FILED_TERMS, np.uint16),
        found_rows=np.empty(_FOUND_SLOTS, np.int32),
        found_overlaps=np.empty(_FOUND_SLOTS, np.int32),
        nearest_rows=np.empty(_NEAREST, np.int32),
        nearest_overlaps=np.empty(_NEAREST, np.int32),
    )


@kernel
def place_rows(
    history: History, batch: NewMessages, horizon: int, alone: bool, rule: Rule, scratch: Scratch, has_joined: Array
) -> None:
    """Completes the batch's profiles and marks the rows that joined a story. Unless `alone`, adds them to `history`."""
    for row, profile in enumerate(batch.profiles):
        if batch.links[row] >= 0:
            profile["story"] = batch.profiles[batch.links[row]]["story"]
        terms = batch.terms[batch.term_starts[row] : batch.term_starts[row + 1]]
        if len(terms) < _LEAST_SHARED_TERMS:
            continue
        move_oldest(history, max(history.marks[COUNT] - horizon, first_row_from(history, batch.first_live[row])))
        weigh(terms, history.frequencies, history.marks[SAMPLE_SIZE], profile, scratch.weights)
        # The story's id is a hash of the message while it is still its own, so it picks a fair sample.
        is_picked = profile["story"] % u64(_SAMPLED_ONE_IN) == 0
        if history.marks[SAMPLE_SIZE] < (LARGEST_SAMPLE if is_picked else _FULL_SAMPLE):
            profile["sampled"] = len(terms)
        if batch.links[row] == MAY_JOIN:
            member = _best_story(history, profile, rule, scratch)
            if member >= 0:
                profile["story"] = history.profiles[member]["story"]
                has_joined[row] = True
        if not alone:
            append(history, profile, terms[: profile["sampled"]])


@tight
def traffic_before(history: History, profile: Any) -> int:
    """Returns how many live rows came in the day before `profile`."""
    return int(history.marks[COUNT] - max(history.marks[OLDEST], first_row_from(history, profile["number"] - _A_DAY)))


@tight
def _best_story(history: History, profile: Any, rule: Rule, scratch: Scratch) -> int:
    """Returns the row of a member of the story to join, or -1."""
    nearest = scratch.nearest_rows[: _find_nearest(history, profile, scratch)]
    index_terms(profile, scratch.lookup)
    traffic = traffic_before(history, profile)
    best_member, best_score, tried = -1, rule.threshold, 0
    for place, member in enumerate(nearest):
        story = history.profiles[member]["story"]
        is_in_scope = history.profiles[member]["scope"] == profile["scope"]  # Two keys can have one tag.
        if tried == _CANDIDATE_STORIES or not is_in_scope or _has_member(history, nearest[:place], story):
            continue
        tried += 1
        score = _score_story(history, profile, story, nearest[place:], traffic, rule, scratch)
        if score > best_score:
            best_member, best_score = member, score
    return best_member


@tight
def _find_nearest(history: History, profile: Any, scratch: Scratch) -> int:
    """Fills `nearest_rows`, nearest first, by the overlap of the filed terms. Returns how many there are."""
    rows, overlaps = scratch.found_rows, scratch.found_overlaps  # An open-addressed table.
    rows[:] = -1
    filed = min(size_of(profile), FILED_TERMS)
    for place in range(filed):
        key = term_key(profile, place)
        scratch.cursors[place], scratch.tags[place] = history.heads[bucket_of(history, key)], tag_of(key)

    # The buckets are walked side by side, so that the processor waits for their postings all at once.
    for _ in range(_POSTINGS_A_TERM):
        for place in range(filed):
            at = scratch.cursors[place]
            if at < history.marks[OLDEST] * KEYS:
                continue
            posting = history.postings[at]
            scratch.cursors[place] = posting["earlier"]
            prefetch(history.postings, u64(max(posting["earlier"], 0)))
            if posting["tag"] == scratch.tags[place] and at % KEYS != STORY_PLACE:
                slot = _slot_of(at // KEYS, rows, overlaps)
                overlaps[slot] += np.int32(profile["weights"][place]) * posting["weight"]

    size = 0
    for slot in range(_FOUND_SLOTS):
        if rows[slot] >= 0:
            size = _rank(rows[slot], overlaps[slot], scratch.nearest_rows, scratch.nearest_overlaps, size)
    return size


@tight
def _slot_of(row: int, rows: Array, overlaps: Array) -> int:
    """Finds a row in the table, or adds it with no overlap."""
    slot = row % _FOUND_SLOTS
    while rows[slot] >= 0 and rows[slot] != row:
        slot = (slot + 1) % _FOUND_SLOTS
    if rows[slot] < 0:
        rows[slot], overlaps[slot] = row, 0
    return slot


@tight
def _rank(row: int, overlap: int, rows: Array, overlaps: Array, size: int) -> int:
    """Inserts a row among the `size` best so far. Ties go to the later row. Returns the new size."""
    place = size
    while place > 0 and (overlap, row) > (overlaps[place - 1], rows[place - 1]):
        if place < len(rows):
            rows[place], overlaps[place] = rows[place - 1], overlaps[place - 1]
        place -= 1
    if place < len(rows):
        rows[place], overlaps[place] = row, overlap
    return min(size + 1, len(rows))


@tight
def _has_member(history: History, rows: Array, story: Any) -> bool:
    for row in rows:  # noqa: SIM110 (Numba has no generator expressions)
        if history.profiles[row]["story"] == story:
            return True
    return False


@tight
def _score_story(
    history: History, profile: Any, story: Any, nearest: Array, traffic: int, rule: Rule, scratch: Scratch
) -> float:
    total, compared, members, most_shared = 0.0, 0, 0, 0
    oldest_compared = history.marks[COUNT]
    posting = history.heads[bucket_of(history, mix(story))]
    for _ in range(_MOST_STEPS):
        if posting < history.marks[OLDEST] * KEYS or members == _COUNTED_MEMBERS:
            break
        row = posting // KEYS
        if posting % KEYS == STORY_PLACE and history.profiles[row]["story"] == story:
            members += 1
            if members <= _LATEST_MEMBERS:
                log_odds, shared = _log_odds(profile, history.profiles[row], traffic, rule, scratch)
                total, compared, most_shared = total + log_odds, compared + 1, max(most_shared, shared)
                oldest_compared = row
        posting = history.postings[posting]["earlier"]

    for row in nearest:
        if row < oldest_compared and history.profiles[row]["story"] == story:
            log_odds, shared = _log_odds(profile, history.profiles[row], traffic, rule, scratch)
            total, compared, most_shared = total + log_odds, compared + 1, max(most_shared, shared)
    if most_shared < _LEAST_SHARED_TERMS:
        return -np.inf
    return float(total / compared + rule.size_bonus * np.log(max(members, 1)))


@tight
def _log_odds(profile: Any, member: Any, traffic: int, rule: Rule, scratch: Scratch) -> tuple[float, int]:
    """Returns the log-odds that the two report one event, and how many terms they share."""
    shared = measure(profile, scratch.lookup, member, traffic, scratch.signals)
    log_odds = 0.0
    for place, weight in enumerate(rule.weights):
        log_odds += weight * scratch.signals[place]
    return log_odds, shared
