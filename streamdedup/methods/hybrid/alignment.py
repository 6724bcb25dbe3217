"""Pairs each token of a new text with an equal one of an old text, in runs, wherever those have moved to."""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, absorb, helper, i64, kernel, table_size, tight, u64
from streamdedup.kernels.ragged import Spans
from streamdedup.methods.hybrid.tokens import LABEL, LIGHT, NAME, NUMBER, NUMERAL, UNMATCHED
from streamdedup.text.marking import NO_BREAK
from streamdedup.text.units import MOST_BRIEF_UNITS

_SEED = 4  # A run is found by its first tokens.
_LONG_RUN = 8  # A shorter one may be a stock phrase, so it counts only near where the last run ended.
_NEAR = 32
_MOST_TRIES = 32
_LONGEST_ITEM = 8  # Of a list, by weight.
# Runs shorter than a seed are sought only in gaps up to this long, and single tokens only in shorter ones still.
_LONGEST_GAP, _LONGEST_LOOSE_GAP = 40, 24
_PROBES, _PROBE_BYTES = 16, 15  # Five Chinese characters, or about three words.
_LEAST_HITS = 3  # With two thirds of the text in common, fewer happens to one pair in 10,000.


class Aligned(NamedTuple):
    """The tokens of two texts. Each one's `partner` is the index of a token in the other text, or `UNMATCHED`."""

    new: Array
    old: Array


class SeedTable(NamedTuple):
    """Room for a hash table of the old text's seeds: each bucket's first, and the one after each."""

    heads: Array
    links: Array

    @classmethod
    def of(cls, most_tokens: int) -> "SeedTable":
        return cls(np.empty(4 * most_tokens + 16, np.int32), np.empty(most_tokens, np.int32))


@helper
def align(pair: Aligned, seeds: SeedTable) -> None:
    """Fills in the partners: long runs first, and then short ones in the gaps that those leave."""
    _match_long_runs(pair, seeds)
    if max(len(pair.new), len(pair.old)) <= MOST_BRIEF_UNITS:
        _match_short_runs(pair, 0, len(pair.new), 0, len(pair.old), 1)
        return
    end = 0
    while end < len(pair.new):
        start, end = end, gap_end(pair.new, end)
        if start < end <= start + _LONGEST_GAP:
            old_start, old_end = counterpart(pair, start, end)
            size = max(end - start, old_end - old_start)
            if size <= _LONGEST_GAP:
                _match_short_runs(pair, start, end, old_start, old_end, 1 if size <= _LONGEST_LOOSE_GAP else 2)
        end += 1


@tight
def gap_end(tokens: Array, start: int) -> int:
    """Returns the first token from `start` on that has a partner."""
    while start < len(tokens) and tokens[u64(start)]["partner"] == UNMATCHED:
        start += 1
    return start


@helper
def counterpart(pair: Aligned, start: int, end: int) -> tuple[int, int]:
    """Returns the old text's gap that stands where this gap of the new one does. It may be empty."""
    old_start = i64(pair.new[start - 1]["partner"]) + 1 if start else 0
    old_end = gap_end(pair.old, old_start)
    if old_end == old_start:
        old_start = old_end = i64(pair.new[end]["partner"]) if end < len(pair.new) else len(pair.old)
        while old_start and pair.old[old_start - 1]["partner"] == UNMATCHED:
            old_start -= 1
    return old_start, old_end


@helper
def count_moves(pair: Aligned) -> tuple[int, int, int, int]:
    """Counts the runs that have moved back, and the exchanges of place that can change the meaning.

    Those are two runs that change places around a third, as in "from A to B"; two neighbouring names or figures; or the
    items of a list, which may be a ranking or a route. Clauses and paragraphs that only change their order are none.
    Also returns the token where the first one begins, and the count of tokens that have a partner.
    """
    moves = exchanges = first = shared = 0
    last_start = middle_start = UNMATCHED  # The last two runs' first tokens.
    for at in range(len(pair.new)):
        partner = pair.new[u64(at)]["partner"]
        shared += int(partner != UNMATCHED)
        if partner == UNMATCHED or (at and partner and pair.new[u64(at - 1)]["partner"] == partner - 1):
            continue
        if last_start != UNMATCHED and partner < pair.new[last_start]["partner"]:
            moves += 1
            is_exchange = at == last_start + 1 and _are_alike_facts(pair.new[at], pair.new[last_start])
            if middle_start != UNMATCHED and pair.new[last_start]["partner"] < pair.new[middle_start]["partner"]:
                is_one_clause = pair.new[at]["break"] == NO_BREAK or pair.new[last_start]["break"] == NO_BREAK
                is_near = pair.new[middle_start]["partner"] - partner <= _NEAR and at - middle_start <= _NEAR
                says_something = _has_content(pair, at) and _has_content(pair, middle_start)
                is_exchange = is_exchange or (is_one_clause and is_near and says_something)
            if is_exchange or _are_items(pair, at):
                first, exchanges = first if exchanges else last_start, exchanges + 1
        middle_start, last_start = last_start, at
    return moves, exchanges, first, shared


@helper
def _are_items(pair: Aligned, at: int) -> bool:
    """Returns whether the run that begins here and the shared token before it are in two items of a list.

    A list's first item often runs on from its sentence, so each need only look like an item in one of the texts.
    """
    previous = at - 1
    while pair.new[previous]["partner"] == UNMATCHED:
        previous -= 1
    parting = NO_BREAK
    for token in pair.new[previous + 1 : at + 1]:
        parting = max(parting, i64(token["break"]))
    are_items = parting != NO_BREAK
    for place in (previous, at):
        partner = i64(pair.new[place]["partner"])
        are_items &= _is_item(pair.new, place, parting) or _is_item(pair.old, partner, parting)
    return are_items


@helper
def _is_item(tokens: Array, at: int, parting: int) -> bool:
    """Looks at a token's words between two such breaks. An item is numbered, or is short and a small part of all."""
    start, end, weight = at, at + 1, 0
    while start > max(at - _NEAR, 0) and tokens[start]["break"] < parting:
        start -= 1
    while end < min(at + _NEAR, len(tokens)) and tokens[end]["break"] < parting:
        end += 1
    for token in tokens[start:end]:
        weight += i64(token["weight"]) * int(token["class"] < LIGHT)
    is_numbered = not (tokens[start]["weight"] and tokens[max(start - 1, 0)]["weight"])
    return is_numbered or (0 < weight <= _LONGEST_ITEM and 3 * (end - start) <= len(tokens))


@tight
def _are_alike_facts(first: Any, second: Any) -> bool:
    are_words = first["class"] <= NAME and second["class"] <= NAME
    if are_words:
        return bool(first["class"] == NAME or second["class"] == NAME)
    return bool(first["class"] == second["class"] and first["class"] in (NUMBER, NUMERAL, LABEL))


@tight
def _has_content(pair: Aligned, start: int) -> bool:
    """Returns whether the run that begins here has more than one light word."""
    goes_on = start + 1 < len(pair.new) and pair.new[start + 1]["partner"] == pair.new[start]["partner"] + 1
    return bool(pair.new[start]["class"] < LIGHT or goes_on)


@helper
def _match_long_runs(pair: Aligned, seeds: SeedTable) -> None:
    mask = u64(table_size(len(pair.old)) - 1)
    for bucket in range(i64(mask) + 1):
        seeds.heads[u64(bucket)] = UNMATCHED
    for at in range(len(pair.old) - _SEED, -1, -1):
        bucket = _seed(pair.old, at) & mask
        seeds.links[u64(at)], seeds.heads[bucket] = seeds.heads[bucket], at

    at = expected = 0
    while at <= len(pair.new) - _SEED:
        best, best_length = expected, _run_length(pair, at, expected, len(pair.new))
        candidate = i64(seeds.heads[_seed(pair.new, at) & mask]) if best_length < _LONG_RUN else UNMATCHED
        for _ in range(_MOST_TRIES):
            if candidate == UNMATCHED:
                break
            length = _run_length(pair, at, candidate, len(pair.new))
            if length > best_length and (length >= _LONG_RUN or abs(candidate - expected) <= _NEAR):
                best, best_length = candidate, length
            candidate = i64(seeds.links[candidate])
        if best_length >= _SEED:
            _match(pair, at, best, best_length)
            at, expected = at + best_length, best + best_length
        else:
            at += 1


@helper
def _match_short_runs(pair: Aligned, start: int, end: int, old_start: int, old_end: int, shortest: int) -> None:
    """Matches runs of three tokens, then shorter ones, each with the one nearest to where its neighbour went."""
    for least in range(_SEED - 1, shortest - 1, -1):
        expected = old_start
        for at in range(start, end):
            if pair.new[at]["partner"] == UNMATCHED:
                best = UNMATCHED
                for candidate in range(old_start, old_end):
                    is_nearer = best == UNMATCHED or abs(candidate - expected) < abs(best - expected)
                    if is_nearer and _run_length(pair, at, candidate, end) >= least:
                        best = candidate
                if best != UNMATCHED and (least > 1 or _may_stand_alone(pair.new[at], best - expected)):
                    _match(pair, at, best, _run_length(pair, at, best, end))
            if pair.new[at]["partner"] != UNMATCHED:
                expected = i64(pair.new[at]["partner"]) + 1


@tight
def _may_stand_alone(token: Any, shift: int) -> bool:
    """A light word or a character is found again by chance, unless it is about where it is expected."""
    return bool((token["class"] < LIGHT and token["weight"] == 2) or token["class"] == NUMBER or abs(shift) <= 4)


@tight
def _seed(tokens: Array, at: int) -> Any:
    state = u64(tokens[u64(at)]["key"])
    for offset in range(1, _SEED):
        state = state * u64(0x9E3779B1) + u64(tokens[u64(at + offset)]["key"])
    return absorb(state, 0) >> u64(20)


@tight
def _run_length(pair: Aligned, at: int, old_at: int, end: int) -> int:
    length, most = 0, min(end - at, len(pair.old) - old_at)
    while length < most:
        new, old = u64(at + length), u64(old_at + length)
        is_free = pair.old[old]["partner"] == UNMATCHED and pair.new[new]["partner"] == UNMATCHED
        if pair.new[new]["key"] != pair.old[old]["key"] or not is_free:
            break
        length += 1
    return length


@tight
def _match(pair: Aligned, at: int, old_at: int, length: int) -> None:
    for offset in range(length):
        pair.new[u64(at + offset)]["partner"], pair.old[u64(old_at + offset)]["partner"] = old_at + offset, at + offset


def share_little(new: Spans, old: Spans) -> Array:
    """Tells cheaply which pairs of texts have almost no bytes in common, as most candidates in a large index have."""
    flags = np.empty(len(new.starts), np.bool_)
    _probe_rows(*new, *old, flags)
    return flags


@kernel
def _probe_rows(
    new: Array, starts: Array, ends: Array, old: Array, old_starts: Array, old_ends: Array, flags: Array
) -> None:
    """Looks in the longer text for evenly spaced snippets of the shorter."""
    for row in range(len(flags)):
        short, long = new[starts[row] : ends[row]], old[old_starts[row] : old_ends[row]]
        if len(short) > len(long):
            short, long = long, short
        hits = probe = 0
        while len(short) >= _PROBES * _PROBE_BYTES and probe < _PROBES and hits < _LEAST_HITS:
            hits += int(_contains(long, short, (2 * probe + 1) * (len(short) - _PROBE_BYTES) // (2 * _PROBES)))
            probe += 1
        flags[row] = probe == _PROBES and hits < _LEAST_HITS


@tight
def _contains(text: Array, source: Array, start: int) -> bool:
    """Looks for the snippet at `start` by five of its bytes. It never stops early, so that it can be vectorised."""
    a, b, c, d, e = source[start], source[start + 4], source[start + 7], source[start + 11], source[start + 14]
    found = False
    for at in range(len(text) - _PROBE_BYTES + 1):
        is_start = (text[u64(at)] == a) & (text[u64(at + 4)] == b) & (text[u64(at + 7)] == c)
        found |= is_start & (text[u64(at + 11)] == d) & (text[u64(at + 14)] == e)
    return found
