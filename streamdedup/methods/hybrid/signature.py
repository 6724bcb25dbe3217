"""From a slice of titles and bodies to their keys, sketches and evidence."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.fingerprints import NO_KEY
from streamdedup.kernels.jit import Array, helper, i64, kernel, mix, tight, u64
from streamdedup.kernels.ragged import Ragged
from streamdedup.methods.base import without_patterns
from streamdedup.methods.hybrid import evidence
from streamdedup.methods.hybrid.keys import LEAD_KEY, WHOLE_KEY, KeyRoom, fill_keys, hash_whole
from streamdedup.text import mojibake
from streamdedup.text.characters import CODE, VISIBLE, fold_all, fold_with_flags
from streamdedup.text.noise import IS_BARE, Marks, mark_units
from streamdedup.text.phrases import Phrases, known_phrases
from streamdedup.text.shapes import shape_units
from streamdedup.text.units import MOST_BRIEF_UNITS, Units, locate_units
from streamdedup.text.urls import canonical_url

_LINK = re.compile(r"https?://[^\s<>\"()\[\]]+", re.IGNORECASE)
_FACTORS = np.frombuffer(hashlib.shake_128().digest(8 * 256), "<u8") | u64(1)  # Random, and the same everywhere.


class _Notes(NamedTuple):
    """For each document: the hashes of its units and of its text as it came, and what may be worth rewriting in it."""

    hashes: Array
    is_garbled: Array
    is_only_links: Array


class _Room(NamedTuple):
    """Room for one document at a time, which so stays in the processor's cache from the first step to the last."""

    uses: Array
    kept: Array
    shapes: Array
    numbers: Array
    keys: KeyRoom

    @classmethod
    def of(cls, folded: Ragged) -> "_Room":
        most = int((folded.starts[2::2] - folded.starts[:-1:2]).max()) + 1
        shapes, numbers = np.empty((2, most), np.uint32)
        return cls(np.empty(most, np.uint8), np.empty(most, np.uint64), shapes, numbers, KeyRoom.of(most))


def sign_as_format_1(texts: list[str], sketches: Array, keys: Array) -> Ragged:
    """Does what `Method._fill` says, as the first release did."""
    folded = fold_all(texts)
    units = locate_units(folded)
    stored = Ragged(evidence.room_for(len(units.values), len(keys)), np.zeros(len(keys) + 1, np.int64))
    _sign_rows_as_format_1(units, _Room.of(folded), sketches, keys, stored)
    return stored


def sign(texts: list[str], sketches: Array, keys: Array, ignored: Sequence[re.Pattern[str]]) -> Ragged:
    """Does what `Method._fill` says.

    Every document is signed as it came. The few that Python must first rewrite are then signed again, but keep their
    whole-text hashes. So an identical text is always found, whatever was rewritten when the earlier one was stored.
    """
    hashes = np.zeros((len(keys), 2), np.uint64)
    stored, notes = _sign(texts, hashes, sketches, keys)
    suspects = range(len(keys)) if ignored else np.flatnonzero(notes.is_garbled | notes.is_only_links).tolist()
    rows, rewritten = [], []
    for row in suspects:
        document = texts[2 * row : 2 * row + 2]
        cleaned = _rewrite(document, notes.is_garbled[row], notes.is_only_links[row], ignored)
        if cleaned != document:
            rows.append(row)
            rewritten += cleaned
    if not rows:
        return stored

    new_sketches, new_keys = sketches[rows], keys[rows]
    again, _ = _sign(rewritten, hashes[rows], new_sketches, new_keys)
    sketches[rows], keys[rows] = new_sketches, new_keys
    parts = stored.to_bytes()
    for row, replacement in zip(rows, again.to_bytes(), strict=True):
        parts[row] = replacement
    return Ragged.of_bytes(parts)


def _rewrite(texts: list[str], is_garbled: bool, is_only_links: bool, ignored: Sequence[re.Pattern[str]]) -> list[str]:
    """Returns a title and a body without mojibake and ignored patterns, and with canonical links if that is all."""
    if is_garbled:
        texts = [mojibake.mend(text) for text in texts]
    if is_only_links:
        texts = [_LINK.sub(lambda link: f"https://{canonical_url(link[0])}", text) for text in texts]
    return without_patterns(texts, ignored)


def _sign(texts: list[str], hashes: Array, sketches: Array, keys: Array) -> tuple[Ragged, _Notes]:
    """Fills the rows of `hashes` that are 0, and keeps the others."""
    codes = Ragged.of_texts(texts)
    folded = fold_with_flags(codes)
    units = locate_units(folded)
    stored = Ragged(evidence.room_for(len(units.values), len(keys)), np.zeros(len(keys) + 1, np.int64))
    notes = _Notes(hashes, *np.empty((2, len(keys)), np.bool_))
    _sign_rows(codes, folded, units, known_phrases(), _Room.of(folded), sketches, keys, stored, notes)
    return stored, notes


@kernel
def _sign_rows(
    codes: Ragged,
    folded: Ragged,
    units: Units,
    phrases: Phrases,
    room: _Room,
    sketches: Array,
    keys: Array,
    stored: Ragged,
    notes: _Notes,
) -> None:
    for row in range(len(keys)):
        # 1. Hash the document as it came.
        title, body, end = 2 * row, 2 * row + 1, 2 * row + 2
        if not notes.hashes[row, 1]:
            notes.hashes[row, 0] = hash_whole(units.values[units.starts[title] : units.starts[end]])
            notes.hashes[row, 1] = _hash_text(folded.values[folded.starts[title] : folded.starts[end]], room.numbers)
        whole, text_hash = notes.hashes[row, 0], notes.hashes[row, 1]
        notes.is_garbled[row] = mojibake.may_be_garbled(codes.values[codes.starts[title] : codes.starts[end]])

        # 2. Leave out its noise. If no body remains, the title stands for it.
        title_size, title_marks = _keep_facts(folded, units, title, phrases, room, 0)
        size, body_marks = _keep_facts(folded, units, body, phrases, room, title_size)
        marks = body_marks if size > title_size else title_marks
        notes.is_only_links[row] = marks.flags & IS_BARE != 0 and marks.links != 0
        kept, shapes, body_at = room.kept[:size], room.shapes[:size], _start_of_body(title_size, size)

        # 3. Make its keys. A brief has no lead, and another spacing can change all of its other keys.
        sketches[row, 0] = fill_keys(kept, body_at, shapes, room.keys, keys[row])
        keys[row, WHOLE_KEY] = whole | u64(1)
        if keys[row, LEAD_KEY] == NO_KEY:
            keys[row, LEAD_KEY] = text_hash

        # 4. Write its evidence.
        out = stored.values[stored.starts[row] :]
        shapes_at = evidence.write_codes(kept, body_at, whole, room.numbers, out)
        stored.starts[row + 1] = stored.starts[row] + evidence.extend(out, shapes_at, shapes, text_hash, marks)


@kernel
def _sign_rows_as_format_1(units: Units, room: _Room, sketches: Array, keys: Array, stored: Ragged) -> None:
    for row in range(len(keys)):
        first, body, end = units.starts[2 * row], units.starts[2 * row + 1], units.starts[2 * row + 2]
        document, body_at = units.values[first:end], _start_of_body(body - first, end - first)
        whole = hash_whole(document)
        sketches[row, 0] = fill_keys(document, body_at, room.shapes[:0], room.keys, keys[row])
        keys[row, WHOLE_KEY] = whole | u64(1)
        out = stored.values[stored.starts[row] :]
        stored.starts[row + 1] = stored.starts[row] + evidence.write_codes(document, body_at, whole, room.numbers, out)


@helper
def _keep_facts(folded: Ragged, units: Units, part: int, phrases: Phrases, room: _Room, size: int) -> tuple[int, Marks]:
    """Adds a title's or a body's units to the `size` that `room` has kept, but for noise. Returns the new size."""
    text = folded.values[folded.starts[part] : folded.starts[part + 1]]
    first, end = units.starts[part], units.starts[part + 1]
    values, places = units.values[first:end], units.places[first:end]
    marks = mark_units(text, values, places, phrases, room.numbers, room.uses)
    return size + shape_units(text, values, places, room.uses, room.kept[size:], room.shapes[size:]), marks


@tight
def _start_of_body(title_size: int, size: int) -> int:
    """A title with no body is itself the body, and one too long for a title runs on into the body."""
    return 0 if title_size == size else min(title_size, MOST_BRIEF_UNITS)


@helper
def _hash_text(text: Array, visible: Array) -> Any:
    """Hashes a folded text without its white space. `visible` is room for what is left of it.

    Within a block, each code point is multiplied by the factor of its place. Unlike a chain, a sum can be vectorised.
    """
    size = u64(0)
    for at in range(len(text)):
        visible[size] = character = text[u64(at)]
        size += u64(character & VISIBLE) // u64(VISIBLE)
    state = u64(1)
    for start in range(0, i64(size), len(_FACTORS)):
        for at in range(min(len(_FACTORS), i64(size) - start)):
            state += u64(visible[u64(start + at)] & CODE) * _FACTORS[u64(at)]
        state = mix(state)
    return state | u64(1)
