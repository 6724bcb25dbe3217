"""From a slice of titles and bodies to their keys, sketches and evidence."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdedup.arrays.fingerprints import NO_KEY
from streamdedup.arrays.kernels import Array, i64, kernel, mix, u64
from streamdedup.arrays.ragged import Ragged
from streamdedup.methods.hybrid import evidence
from streamdedup.methods.hybrid.keys import LEAD_KEY, WHOLE_KEY, fill_keys, hash_wholes
from streamdedup.text import mojibake
from streamdedup.text.characters import CODE, VISIBLE, fold_all, fold_with_flags
from streamdedup.text.noise import IS_BARE, mark_units
from streamdedup.text.shapes import shape_units
from streamdedup.text.units import MOST_BRIEF_UNITS, locate_units
from streamdedup.text.urls import canonical_url

_LINK = re.compile(r"https?://[^\s<>\"()\[\]]+", re.IGNORECASE)
_FACTORS = np.frombuffer(hashlib.shake_128().digest(8 * 256), "<u8") | u64(1)  # Random, and the same everywhere.


class _Signed(NamedTuple):
    """The evidence of some documents, the two hashes of each as it came, and whether each body is only links."""

    evidence: Ragged
    wholes: Array
    text_hashes: Array
    is_only_links: Array


def sign_as_format_1(texts: list[str], sketches: Array, keys: Array) -> Ragged:
    """Does what `Method._fill` says, as the first release did."""
    units = locate_units(fold_all(texts))
    bounds = _bounds(units.starts)
    wholes = hash_wholes(units.values, bounds)
    fill_keys(units.values, bounds, None, sketches, keys)
    keys[:, WHOLE_KEY] = wholes | u64(1)
    return evidence.write(units.values, bounds, wholes)


def sign(texts: list[str], sketches: Array, keys: Array, ignored: Sequence[re.Pattern[str]]) -> Ragged:
    """Does what `Method._fill` says.

    Every document is signed as it came. The few that Python must first rewrite are then signed again, but keep their
    whole-text hashes. So an identical text is always found, whatever was rewritten when the earlier one was stored.
    """
    codes = Ragged.of_texts(texts)
    signed = _sign(codes, sketches, keys)
    may_be_garbled = mojibake.may_be_garbled(codes)
    is_garbled = may_be_garbled[0::2] | may_be_garbled[1::2]
    suspects = range(len(keys)) if ignored else np.flatnonzero(is_garbled | signed.is_only_links).tolist()
    rows, rewritten = [], []
    for row in suspects:
        document = texts[2 * row : 2 * row + 2]
        cleaned = _rewrite(document, is_garbled[row], signed.is_only_links[row], ignored)
        if cleaned != document:
            rows.append(row)
            rewritten += cleaned
    if not rows:
        return signed.evidence

    new_sketches, new_keys = sketches[rows], keys[rows]
    again = _sign(Ragged.of_texts(rewritten), new_sketches, new_keys, (signed.wholes[rows], signed.text_hashes[rows]))
    sketches[rows], keys[rows] = new_sketches, new_keys
    stored = signed.evidence.to_bytes()
    for row, replacement in zip(rows, again.evidence.to_bytes(), strict=True):
        stored[row] = replacement
    return Ragged.of_bytes(stored)


def _rewrite(texts: list[str], is_garbled: bool, is_only_links: bool, ignored: Sequence[re.Pattern[str]]) -> list[str]:
    """Returns a title and a body without mojibake and ignored patterns, and with canonical links if that is all."""
    if is_garbled:
        texts = [mojibake.mend(text) for text in texts]
    if is_only_links:
        texts = [_LINK.sub(lambda link: f"https://{canonical_url(link[0])}", text) for text in texts]
    cleaned = texts
    for pattern in ignored:
        cleaned = [pattern.sub(" ", text) for text in cleaned]
    return cleaned if any(text.strip() for text in cleaned) else texts


def _sign(codes: Ragged, sketches: Array, keys: Array, hashes: tuple[Array, Array] | None = None) -> _Signed:
    folded = fold_with_flags(codes)
    units = locate_units(folded)
    wholes, text_hashes = hashes or (hash_wholes(units.values, _bounds(units.starts)), _hash_texts(folded))
    marks = mark_units(folded, units)
    kept = shape_units(folded, units, marks.uses)
    bounds = _bounds(kept.starts)
    fill_keys(kept.units, bounds, kept.shapes, sketches, keys)
    keys[:, WHOLE_KEY] = wholes | u64(1)
    # A brief has no lead, and another spacing can change all of its other keys.
    keys[:, LEAD_KEY] = np.where(keys[:, LEAD_KEY] == NO_KEY, text_hashes, keys[:, LEAD_KEY])

    has_body = kept.starts[2::2] > kept.starts[1::2]
    bodies = np.arange(0, 2 * len(keys), 2) + has_body
    is_bare = marks.flags[bodies] & IS_BARE != 0
    trailers = np.empty(len(keys), evidence.TRAILER)
    trailers["text"], trailers["flags"] = text_hashes, marks.flags[bodies]
    trailers["links"] = np.where(is_bare, marks.links[bodies, 1], marks.links[bodies, 0]) >> u64(32)
    stored = evidence.write(kept.units, bounds, wholes, kept.shapes, trailers)
    return _Signed(stored, wholes, text_hashes, is_bare & (trailers["links"] != 0))


def _bounds(starts: Array) -> Array:
    """Returns where each document's title starts, where its body starts, and where it ends.

    A title with no body is itself the body, and one too long for a title runs on into the body.
    """
    titles, bodies, ends = starts[:-1:2], starts[1::2], starts[2::2]
    bodies = np.where(bodies == ends, titles, np.minimum(bodies, titles + MOST_BRIEF_UNITS))
    return np.column_stack([titles, bodies, ends])


def _hash_texts(folded: Ragged) -> Array:
    hashes = np.empty(len(folded.starts) // 2, np.uint64)
    _hash_rows(*folded, np.empty_like(folded.values), hashes)
    return hashes


@kernel
def _hash_rows(folded: Array, starts: Array, visible: Array, hashes: Array) -> None:
    """Hashes each title and body as one text, without white space. `visible` is room for what is left of one.

    Within a block, each code point is multiplied by the factor of its place. Unlike a chain, a sum can be vectorised.
    """
    for row in range(len(hashes)):
        size = u64(0)
        for at in range(starts[2 * row], starts[2 * row + 2]):
            visible[size] = character = folded[u64(at)]
            size += u64(character & VISIBLE) // u64(VISIBLE)
        state = u64(1)
        for start in range(0, i64(size), len(_FACTORS)):
            for at in range(min(len(_FACTORS), i64(size) - start)):
                state += u64(visible[u64(start + at)] & CODE) * _FACTORS[u64(at)]
            state = mix(state)
        hashes[row] = state | u64(1)
