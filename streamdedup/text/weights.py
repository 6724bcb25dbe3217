"""How much a word counts: its inverse document frequency (IDF), from jieba's table or a user's.

Weights are whole numbers of 1/256, so that no rounding can differ between machines.
"""

import importlib.util
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamdedup.errors import SettingsError
from streamdedup.kernels.jit import Array, allocating_kernel, table_size, tight, u64
from streamdedup.text.characters import HAN, fold_all, hash_span, kind_at
from streamdedup.text.word_lists import read_lines, read_text

ONE = 256
_JIEBA_MEDIAN = 12 * ONE
_BY_LENGTH = -1  # As `WeightTable.unlisted`: weigh an unlisted word by its length.
_LARGEST_IDF = 1000
_UNLISTED = "*"  # In a user's table, the weight of every other word. It is never a word itself.

# jieba's table has no English. These would otherwise weigh as much as any word of their length.
_ENGLISH_FUNCTION_WORDS = """
a about after all also an and any are as at be because been before being between both but by can could did do does
during each for from had has have he her his how i if in into is it its may more most much must of on or other our
out over said says she should so some such than that the their them then there these they this those through to
under until was we were what when where which while who will with would you your
"""


class WeightTable(NamedTuple):
    """Open addressing on word hashes. A word that is not in it has the weight `unlisted`."""

    hashes: Array
    weights: Array
    unlisted: int


def load_weights(use_idf: bool, idf_table: Path | None, stop_words: Path | None) -> WeightTable:
    """Builds the table, in which a stop word weighs 0. Raises SettingsError for a file that cannot be used."""
    words: list[str] = []
    weights: list[float] = []
    unlisted = ONE
    if use_idf and idf_table:
        words, weights = _read_table(idf_table)
        rarest = weights[words.index(_UNLISTED)] if _UNLISTED in words else max(weights)
        unlisted = round(rarest * ONE)
    elif use_idf:
        words, weights = _read_jieba_table()
        unlisted = _BY_LENGTH
    stopped = read_lines(stop_words)
    scaled = np.rint(np.array(weights + [0.0] * len(stopped)) * ONE).astype(np.int64)
    return WeightTable(*_build_table(*fold_all(words + stopped), scaled), unlisted)


def idf_lines(documents_with: Counter[str], documents: int, least_count: int) -> Iterator[str]:
    """Yields a table in jieba's format, from how many of `documents` hold each word."""
    yield f"{_UNLISTED} {math.log(documents + 1):.4f}\n"
    for word, count in sorted(documents_with.items(), key=lambda entry: (-entry[1], entry[0])):
        if count >= least_count:
            yield f"{word} {max(math.log((documents + 1) / count), 1 / ONE):.4f}\n"


def _read_jieba_table() -> tuple[list[str], list[float]]:
    """Reads the table as a file, since importing `jieba.analyse` takes seconds."""
    package: Any = importlib.util.find_spec("jieba")
    fields = read_text(Path(package.origin).parent / "analyse" / "idf.txt").split()
    english = _ENGLISH_FUNCTION_WORDS.split()
    return english + fields[::2], [1.0] * len(english) + list(map(float, fields[1::2]))


def _read_table(path: Path) -> tuple[list[str], list[float]]:
    words, weights = [], []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if fields := line.split():
            weight = _sole_number(fields[1:])
            if not 0 <= weight <= _LARGEST_IDF:
                raise SettingsError(f"{path}, line {number}: expected a word and a weight from 0 to {_LARGEST_IDF}")
            words.append(fields[0])
            weights.append(weight)
    if not words:
        raise SettingsError(f"{path} is empty; build a table with `streamdedup idf`")
    return words, weights


def _sole_number(fields: Sequence[str]) -> float:
    """Returns NaN unless there is exactly one field, and it is a number."""
    try:
        (field,) = fields
        return float(field)
    except ValueError:
        return math.nan


@allocating_kernel
def _build_table(characters: Array, starts: Array, listed: Array) -> tuple[Array, Array]:
    hashes = np.zeros(table_size(len(listed)), np.uint64)
    weights = np.zeros(len(hashes), np.int32)
    for row, weight in enumerate(listed):
        word = hash_span(characters, starts[row], starts[row + 1])
        place = place_of(hashes, word)
        # Two spellings can fold to one word, which is then at least as common as either.
        if not hashes[place] or weight < weights[place]:
            hashes[place], weights[place] = word, weight
    return hashes, weights


@tight
def place_of(hashes: Array, word: Any) -> Any:
    """Returns where `word` is in an open-addressed table, or the empty place where it belongs."""
    mask = u64(len(hashes) - 1)
    place = word & mask
    while hashes[place] and hashes[place] != word:
        place = (place + u64(1)) & mask
    return place


@tight
def weight_of(table: WeightTable, word: Any, characters: Array, start: int, end: int) -> Any:
    """Returns the weight of the word with this hash, which is spelled `characters[start:end]`."""
    place = place_of(table.hashes, word)
    if table.hashes[place]:
        return np.int64(table.weights[place])
    if table.unlisted != _BY_LENGTH:
        return table.unlisted
    # Short words are the common ones in every language. jieba's table leaves out single characters altogether.
    if kind_at(characters, start) == HAN:
        return _JIEBA_MEDIAN if end - start > 1 else 3 * ONE
    return min((3 + end - start) * ONE, _JIEBA_MEDIAN)
