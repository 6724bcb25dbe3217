"""From a slice of titles and bodies to their index keys, their sketches and the hashes of their exact texts."""

import hashlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.fingerprints import NO_KEY
from streamdedup.kernels.jit import Array, absorb, helper, i64, kernel, mix, tight, u64
from streamdedup.kernels.ragged import Ragged
from streamdedup.methods.hybrid.keys import KEY_COUNT, LEAD_KEY, WHOLE_KEY, KeyRoom, fill_keys, hash_whole
from streamdedup.methods.hybrid.observations import observe
from streamdedup.text import mojibake, uses
from streamdedup.text.characters import CODE, DIGIT, VISIBLE, code_at, kind_at
from streamdedup.text.figures import hash_value
from streamdedup.text.marking import MAY_BE_GARBLED, Marked, mark_texts
from streamdedup.text.noise import IS_BARE
from streamdedup.text.tags import has_telling_case, may_have_telling_case
from streamdedup.text.units import FIGURE, FLAG_BITS, KIND, MOST_BRIEF_UNITS
from streamdedup.text.urls import canonical_url

Cleaner = Callable[[list[str]], list[str]]  # Takes the ignored patterns out of a title and a body.

_LINK = re.compile(r"https?://[^\s<>\"()\[\]]+", re.IGNORECASE)
_FACTORS = np.frombuffer(hashlib.shake_128().digest(8 * 256), "<u8") | u64(1)  # Random, and the same everywhere.
_FLAGS = u64((1 << FLAG_BITS) - 1)
_LONG_FIGURE = 13  # Characters. `read_digits` knows a figure this long by its spelling, commas and all.


class Signed(NamedTuple):
    """For each document: a hash of its exact text, and its row for the feed's history."""

    text_hashes: Array
    observations: Ragged


class _Room(NamedTuple):
    """Room for one document at a time, which so stays in the processor's cache from the first step to the last."""

    kept: Array
    uses: Array
    visible: Array
    keys: KeyRoom


def sign(texts: list[str], sketches: Array, keys: Array, is_page: Array, clean: Cleaner | None) -> Signed:
    """Writes a row of `sketches` and `keys` for each title and body in `texts`.

    Every document is signed as it came. The few that Python must first rewrite are then signed again, but keep their
    whole-text hashes. So an identical text is always found, whatever was rewritten when the earlier one was stored.
    """
    hashes, marked = np.zeros((len(keys), 2), np.uint64), mark_texts(texts)
    bare_links = _sign(marked, hashes, sketches, keys)
    observations = observe(marked, keys, hashes[:, 1].copy(), is_page)
    cases = np.zeros(len(keys), np.uint64)
    _hash_telling_cases(marked, cases)
    rewritten = rewrite(texts, marked, clean)
    if rows := list(rewritten):
        new_sketches, new_keys = sketches[rows], keys[rows]
        marked = mark_texts([text for document in rewritten.values() for text in document])
        bare_links[rows] = _sign(marked, hashes[rows], new_sketches, new_keys)
        sketches[rows], keys[rows] = new_sketches, new_keys
        parts = observations.to_bytes()
        observed_again = observe(marked, new_keys, hashes[rows, 1], is_page[rows])
        for row, replacement in zip(rows, observed_again.to_bytes(), strict=True):
            parts[row] = replacement
        observations = Ragged.of_bytes(parts)
    return Signed(_with_links(hashes[:, 1], bare_links) ^ cases << u64(1), observations)


def exact_hashes(marked: Marked) -> tuple[int, int]:
    """Returns the hashes of one document's units and of its text."""
    hashes = np.zeros((1, 2), np.uint64)
    bare_links = _sign(marked, hashes, np.empty((1, 1), np.uint64), np.empty((1, KEY_COUNT), np.uint64))
    return int(hashes[0, 0]), int(_with_links(hashes[:, 1], bare_links)[0])


def _with_links(text_hashes: Array, bare_links: Array) -> Array:
    """Texts are hashed in lower case, but short links differ by case alone."""
    return np.asarray(text_hashes ^ (bare_links >> u64(32) << u64(1)))


@kernel
def _hash_telling_cases(marked: Marked, cases: Array) -> None:
    """Hashes, for each document, where it has a unit such as Mb. Most have none, and keep 0."""
    folded, units = marked.folded, marked.units
    for part in range(len(marked.flags)):
        text = folded.values[folded.starts[part] : folded.starts[part + 1]]
        for index in range(units.starts[part] + 1, units.starts[part + 1] if may_have_telling_case(text) else 0):
            follows_figure = units.values[u64(index - 1)] & u64(KIND) == FIGURE
            if follows_figure and has_telling_case(text, i64(units.places[u64(index), 0])):
                cases[part // 2] = absorb(cases[part // 2], index - units.starts[part])


def rewrite(texts: list[str], marked: Marked, clean: Cleaner | None) -> dict[int, list[str]]:
    """Returns, by row, the new title and body of each document that must be read otherwise than it came.

    Mojibake is mended, the ignored patterns are taken out, and the links of a bare text are made canonical.
    """
    is_garbled = (marked.flags[0::2] | marked.flags[1::2]) & MAY_BE_GARBLED != 0
    main_parts = np.arange(0, len(texts), 2) + (np.diff(marked.units.starts)[1::2] > 0)
    is_only_links = (marked.flags[main_parts] & IS_BARE != 0) & (marked.links[main_parts] != 0)
    rewritten = {}
    for row in range(len(main_parts)) if clean else np.flatnonzero(is_garbled | is_only_links).tolist():
        document = original = texts[2 * row : 2 * row + 2]
        if is_garbled[row]:
            document = [mojibake.mend(text) for text in document]
        if is_only_links[row]:
            document = [_LINK.sub(lambda link: f"https://{canonical_url(link[0])}", text) for text in document]
        document = clean(document) if clean else document
        if document != original:
            rewritten[row] = document
    return rewritten


def _sign(marked: Marked, hashes: Array, sketches: Array, keys: Array) -> Array:
    """Fills the rows of `hashes` that are 0, and keeps the others. Returns the hash of each bare document's links."""
    most = int(np.diff(marked.folded.starts[::2]).max()) + 1
    room = _Room(np.empty(most, np.uint64), np.empty(most, np.uint8), np.empty(most, np.uint32), KeyRoom.of(most))
    bare_links = np.empty(len(keys), np.uint64)
    _sign_rows(marked, room, hashes, sketches, keys, bare_links)
    return bare_links


@kernel
def _sign_rows(marked: Marked, room: _Room, hashes: Array, sketches: Array, keys: Array, bare_links: Array) -> None:
    folded, units = marked.folded, marked.units
    for row in range(len(keys)):
        # 1. Hash the document as it came: its units, and its characters.
        title, body, end = 2 * row, 2 * row + 1, 2 * row + 2
        if not hashes[row, 1]:
            hashes[row, 0] = hash_whole(units.values[units.starts[title] : units.starts[end]])
            hashes[row, 1] = _hash_text(folded.values[folded.starts[title] : folded.starts[end]], room.visible)

        # 2. Leave out its noise. A title with no body is itself the body, and a very long one runs on into the body.
        title_size = _keep_facts(marked, title, room, 0)
        size = _keep_facts(marked, body, room, title_size)
        main_part = body if size > title_size else title
        bare_links[row] = marked.links[main_part] if marked.flags[main_part] & IS_BARE else u64(0)
        body_at = 0 if title_size == size else min(title_size, MOST_BRIEF_UNITS)

        # 3. Make its keys. A brief has no lead, and another spacing can change all of its other keys.
        sketches[row, 0] = fill_keys(room.kept[:size], body_at, room.uses, room.keys, keys[row])
        keys[row, WHOLE_KEY] = hashes[row, 0] | u64(1)
        if keys[row, LEAD_KEY] == NO_KEY:
            keys[row, LEAD_KEY] = hashes[row, 1]


@helper
def _keep_facts(marked: Marked, part: int, room: _Room, size: int) -> int:
    """Adds a title's or a body's units to the `size` that `room` has kept, but for noise. Returns the new size."""
    text = marked.folded.values[marked.folded.starts[part] : marked.folded.starts[part + 1]]
    for index in range(marked.units.starts[part], marked.units.starts[part + 1]):
        unit, use = marked.units.values[u64(index)], marked.uses[u64(index)]
        start, end = i64(marked.units.places[u64(index), 0]), i64(marked.units.places[u64(index), 1])
        if end - start >= _LONG_FIGURE and unit & u64(KIND) == FIGURE and code_at(text, end - 4) == ord(","):
            unit = hash_without_commas(text, start, end) & ~_FLAGS | unit & _FLAGS
        room.kept[u64(size)], room.uses[u64(size)] = unit, use
        size += int(use != uses.NOISE)
    return size


@helper
def hash_without_commas(text: Array, start: int, end: int) -> Any:
    """Returns the hash that `read_digits` gives the same figure when it has no commas."""
    value, state, digits = 0.0, u64(1), 0
    for at in range(start, end):
        if kind_at(text, at) == DIGIT:
            value, state = value * 10 + (code_at(text, at) - ord("0")), absorb(state, code_at(text, at))
            digits += 1
    return mix(state) if digits >= _LONG_FIGURE else hash_value(value)


@tight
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
