"""What each message tells about its feed, as 32-bit hashes: its passages, its first words and its labelled lines.

history.py remembers these. They need only the message's text, so a fingerprint worker makes them.
"""

from typing import Any

import numpy as np

from streamdedup.kernels.jit import Array, absorb, helper, i64, kernel, mix, tight, u64
from streamdedup.kernels.ragged import Ragged
from streamdedup.methods.hybrid.keys import FIGURES_KEY, FIRST_MIN_HASH, KEY_COUNT, simhash
from streamdedup.text import uses
from streamdedup.text.characters import DIGIT, SYMBOL, code_at, kind_at
from streamdedup.text.lexicon import LIGHT
from streamdedup.text.marking import NEW_PASSAGE, Marked, TextUnits, units_of
from streamdedup.text.units import CHARACTER, FIGURE, FLAG_BITS, KIND, MOST_BRIEF_UNITS, role_of

# A message's row is 32-bit words. It begins with the sketches of its title and its lead, two words each; hashes of its
# figures and its exact text; its number of slots; and its min-hashes. Then come two words for each slot, and last a
# word for each of its first words and for each passage.
TITLE, LEAD, FIGURES, TEXT, SLOT_COUNT, MIN_HASHES = 0, 2, 4, 5, 6, 7
SLOTS = MIN_HASHES + KEY_COUNT - FIRST_MIN_HASH

MOST_SLOTS = 8
_FIRST_WORDS = 16
_FIRST_PASSAGES, _LAST_PASSAGES = 16, 48  # Boilerplate stands near an end.
_LEAD_UNITS = 24
_LONGEST_SLOT, _LONGEST_COUNTER, _LONGEST_LABEL = 40, 13, 4  # Units.
MOST_WORDS = SLOTS + 2 * MOST_SLOTS + _FIRST_WORDS + 2 * (_FIRST_PASSAGES + _LAST_PASSAGES)


def observe(marked: Marked, keys: Array, text_hashes: Array, is_page: Array) -> Ragged:
    """Returns each document's row as bytes. `marked` has a title and a body for each row of `keys`.

    Only a page, which has an address and so can be crawled again, has slots.
    """
    words, starts = np.empty(MOST_WORDS * len(keys), np.uint32), np.zeros(len(keys) + 1, np.int64)
    _observe_rows(marked, keys, text_hashes, is_page, np.empty(MOST_BRIEF_UNITS, np.uint64), words, starts)
    return Ragged(words[: starts[-1]].view(np.uint8), 4 * starts)


@kernel
def _observe_rows(
    marked: Marked, keys: Array, text_hashes: Array, is_page: Array, room: Array, words: Array, starts: Array
) -> None:
    for row in range(len(keys)):
        out, title, body = words[starts[row] :], units_of(marked, 2 * row), units_of(marked, 2 * row + 1)
        lead = body if len(body.values) else title  # A headline alone counts as a body.
        _write_sketch(title, MOST_BRIEF_UNITS if len(body.values) else 0, room, out[TITLE:])
        _write_sketch(lead, _LEAD_UNITS, room, out[LEAD:])
        out[FIGURES], out[TEXT] = keys[row, FIGURES_KEY] >> u64(32), text_hashes[row] >> u64(32)
        for column in range(FIRST_MIN_HASH, KEY_COUNT):
            out[MIN_HASHES + column - FIRST_MIN_HASH] = keys[row, column] >> u64(32)

        text = marked.folded.values[marked.folded.starts[2 * row + 1] :]
        has_slots = is_page[row] and len(body.values) > MOST_BRIEF_UNITS
        out[SLOT_COUNT] = _write_slots(text, body, out[SLOTS:]) if has_slots else 0
        size = SLOTS + 2 * i64(out[SLOT_COUNT])
        for unit in lead.values[:_FIRST_WORDS]:
            out[size] = word_key(unit)
            size += int(role_of(unit) != LIGHT)
        size += _write_passages(title, out[size:])
        starts[row + 1] = starts[row] + size + _write_passages(body, out[size:])


@helper
def _write_sketch(units: TextUnits, most: int, room: Array, out: Array) -> None:
    """Writes a SimHash of the words and the pairs of characters among the first units, or 0 if there are none."""
    count, previous = 0, u64(0)
    for at in range(min(len(units.values), most)):
        unit = units.values[u64(at)]
        room[count] = mix((unit >> u64(FLAG_BITS)) + (previous if unit & u64(KIND) == CHARACTER else u64(0)))
        count += int(role_of(unit) != LIGHT and not uses.TAG <= units.uses[u64(at)] <= uses.CREDIT)
        previous = unit >> u64(FLAG_BITS + 1)
    sketch = simhash(room, count)
    out[0], out[1] = sketch, sketch >> u64(32)


@helper
def _write_passages(units: TextUnits, out: Array) -> int:
    """Writes the keys of a text's first and last passages, and returns their count."""
    count = end = 0
    while end < len(units.values):
        start, end = end, passage_end(units, end)
        place = count if count < _FIRST_PASSAGES else _FIRST_PASSAGES + (count - _FIRST_PASSAGES) % _LAST_PASSAGES
        out[place], count = passage_key(units, start, end), count + 1
    return min(count, _FIRST_PASSAGES + _LAST_PASSAGES)


@helper
def _write_slots(text: Array, units: TextUnits, out: Array) -> int:
    """Writes the key of each of a body's last slots, with that of the passage which fills it. Returns their count."""
    count = end = 0
    while end < len(units.values):
        start, end = end, passage_end(units, end)
        slot = slot_key(text, units, start, end)
        if slot:
            out[2 * (count % MOST_SLOTS)], out[2 * (count % MOST_SLOTS) + 1] = slot, passage_key(units, start, end)
            count += 1
    return min(count, MOST_SLOTS)


@tight
def passage_end(units: TextUnits, start: int) -> int:
    """Returns the end of the passage that begins at the unit `start`."""
    end = start + 1
    while end < len(units.breaks) and units.breaks[u64(end)] != NEW_PASSAGE:
        end += 1
    return end


@tight
def word_key(unit: Any) -> Any:
    return unit >> u64(32)


@helper
def passage_key(units: TextUnits, start: int, end: int) -> Any:
    """Hashes the units of a passage, but for noise. A sum ignores their order, and unlike a chain is vectorised."""
    total = u64(2)
    for at in range(start, end):
        total += (units.values[u64(at)] >> u64(FLAG_BITS)) * u64(units.uses[u64(at)] != uses.NOISE)
    return mix(total) >> u64(32)


@helper
def slot_key(text: Array, units: TextUnits, start: int, end: int) -> Any:
    """Returns what stays the same in a line whose content may rotate, or 0 if the passage is no such line.

    That is the label of "Related: some other story", or the words of "312 people are reading this". A line with a
    price or a decimal is never taken for a counter, nor is a label with only a word or two after it.
    """
    if end - start > _LONGEST_SLOT:
        return u64(0)
    state, has_count = u64(3), False
    for at in range(start, end if end - start <= _LONGEST_COUNTER else start + _LONGEST_LABEL):
        unit, first, last = units.values[u64(at)], i64(units.places[u64(at), 0]), i64(units.places[u64(at), 1])
        is_figure = unit & u64(KIND) == FIGURE and kind_at(text, first) == DIGIT
        is_decimal = is_figure and (code_at(text, last - 2) == ord(".") or code_at(text, last - 3) == ord("."))
        if is_decimal or kind_at(text, first) == SYMBOL or code_at(text, last) == ord("%"):
            return u64(0)
        has_count = has_count or is_figure
        state = absorb(state, u64(0) if is_figure else unit >> u64(FLAG_BITS))
        if at - start < _LONGEST_LABEL and code_at(text, last) == ord(":") and end - at > _LONGEST_LABEL:
            return mix(state) >> u64(32) if not has_count else u64(0)
    return mix(state) >> u64(32) if has_count and end - start <= _LONGEST_COUNTER else u64(0)
