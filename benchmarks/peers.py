"""In-memory libraries doing `scan`'s job: read JSON Lines, and say of each record whether it repeats an earlier one.

Each gets the fastest JSON decoder, its own batch calls and tokenisers where it has them, and no text folding. MinHash
has 128 values at a threshold of 0.8, on shingles of 4 characters for Chinese and 3 words for English.
"""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import numpy as np

_BATCH = 1000
_HASHES, _BANDS, _THRESHOLD = 128, 16, 0.8

Peer = Callable[[Path, bool], int]


class _Record(msgspec.Struct):
    id: str
    title: str
    text: str


def _batches(path: Path) -> Iterator[list[tuple[str, str]]]:
    decoder = msgspec.json.Decoder(_Record)
    with path.open("rb") as file:
        while lines := file.readlines(_BATCH << 11):
            yield [(record.id, f"{record.title} {record.text}") for record in map(decoder.decode, lines)]


def _shingles(text: str, is_chinese: bool) -> list[str]:
    if is_chinese:
        return [text[at : at + 4] for at in range(len(text) - 3)] or [text]
    words = text.lower().split()
    return list(map(" ".join, zip(words, words[1:], words[2:], strict=False))) or [text]


def rensa_deduplicator(path: Path, is_chinese: bool) -> int:
    from rensa import RMinHashDeduplicator

    index = RMinHashDeduplicator(_THRESHOLD, _HASHES, True, _BANDS)
    added = (index.add_pairs((id, _shingles(text, is_chinese)) for id, text in batch) for batch in _batches(path))
    return sum(flags.count(False) for flags in added)


def rensa_band_flags(path: Path, is_chinese: bool) -> int:
    """A smaller job: it flags records that share a band, verifies nothing, and flags an original with its copy.

    Shingles are hashed here by NumPy, a batch at a time, so that no Python runs for each of them.
    """
    from rensa import RMinHash, RMinHashLSH

    index, seen, flagged = RMinHashLSH(_THRESHOLD, _HASHES, _BANDS), 0, 0
    for batch in _batches(path):
        rows = [text if is_chinese else text.lower().split() for _, text in batch]
        if is_chinese:
            units = np.frombuffer("".join(rows).encode("utf-32-le"), np.uint32).astype(np.uint64)
        else:
            units = np.array([hash(word) for row in rows for word in row]).view(np.uint64)
        hashes = units.copy()
        for step in range(1, 4 if is_chinese else 3):
            hashes[:-step] = hashes[:-step] * np.uint64(0x9E3779B97F4A7C15) + units[step:]
        offsets = np.cumsum([0, *map(len, rows)], dtype=np.uint64)
        matrix = RMinHash.digest_matrix_from_flat_token_hashes(hashes, offsets, _HASHES, 42)
        flagged += sum(index.insert_matrix_and_query_duplicate_flags(matrix, seen))
        seen += len(batch)
    return flagged


def gaoya(path: Path, is_chinese: bool) -> int:
    from gaoya.minhash import MinHashStringIndex

    analyzer, width = ("char", 4) if is_chinese else ("word", 3)
    index = MinHashStringIndex(
        32, _THRESHOLD, _BANDS, _HASHES // _BANDS, None, analyzer, True, (width, width), "smallvec"
    )
    seen = duplicates = 0
    for batch in _batches(path):  # Its parallel calls use every core. Inserting first lets a batch see itself.
        texts, numbers = [text for _, text in batch], list(range(seen, seen + len(batch)))
        index.par_bulk_insert_docs(numbers, texts)
        found = zip(numbers, index.par_bulk_query(texts), strict=True)
        duplicates += sum(min(matches, default=number) < number for number, matches in found)
        seen += len(batch)
    return duplicates


def datasketch(path: Path, is_chinese: bool) -> int:
    from datasketch import MinHash, MinHashLSH

    index, duplicates = MinHashLSH(_THRESHOLD, _HASHES), 0
    for batch in _batches(path):
        tokens = ([shingle.encode() for shingle in set(_shingles(text, is_chinese))] for _, text in batch)
        for (id, _), sketch in zip(batch, MinHash.generator(tokens, num_perm=_HASHES), strict=True):
            if index.query(sketch):
                duplicates += 1
            else:
                index.insert(id, sketch, check_duplication=False)
    return duplicates


def jieba_and_simhash(path: Path, is_chinese: bool) -> int:
    """The textbook recipe: the 20 heaviest words by TF-IDF, 64 bits, distance 3."""
    import jieba.analyse
    from simhash import Simhash, SimhashIndex

    jieba.setLogLevel(logging.ERROR)
    index, duplicates = SimhashIndex([], k=3, log=logging.Logger("quiet", logging.ERROR)), 0
    for batch in _batches(path):
        for id, text in batch:
            fingerprint = Simhash(jieba.analyse.extract_tags(text, withWeight=True))
            if index.get_near_dups(fingerprint):
                duplicates += 1
            else:
                index.add(id, fingerprint)
    return duplicates
