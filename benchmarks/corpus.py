"""The articles that benchmarks run on: read from JSON Lines, or made up."""

import gzip
import importlib.util
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from streamdedup.kernels.jit import allocating_kernel
from streamdedup.kernels.ragged import Ragged

_DRAWS = 1 << 22
_REPOST_SHARE = 0.05
_PHRASES = 50_000


def load(paths: Sequence[Path], count: int = 20_000, language: str = "zh") -> list[dict[str, str]]:
    """Records with id, title and text: those of `paths`, or if there are none, `count` made-up ones."""
    if not paths:
        return next(generate(count, language))
    records = []
    for path in paths:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
            records += [
                {"id": str(record["id"]), "title": record.get("title") or "", "text": record.get("text") or ""}
                for record in map(json.loads, lines)
            ]
    return records


def generate(batch: int, language: str = "zh", seed: int = 0) -> Iterator[list[dict[str, str]]]:
    """Endless batches of made-up articles, about 1,000 characters each, of which 5% are reposts with a byline.

    Chinese words come at their frequencies in jieba's dictionary, and English-like ones by Zipf's law. One draw in 25
    is a stock phrase, as in news, so that buckets fill up as the index grows.
    """
    random = np.random.default_rng(0)  # The vocabulary and the phrases are the same under every seed.
    words, frequencies = _chinese() if language == "zh" else _english_like(random)
    draws = random.choice(len(words), _DRAWS, p=frequencies / frequencies.sum()).astype(np.int32)
    phrases = ["".join(words[draws[5 * at : 5 * at + 5]]) for at in range(_PHRASES)]
    weights = 1 / np.arange(10, _PHRASES + 10)
    draws[::25] = len(words) + random.choice(_PHRASES, len(draws[::25]), p=weights / weights.sum())
    pieces = Ragged.of_texts([*words, *phrases])
    usual_length = 1000 / np.diff(pieces.starts)[draws].mean()
    random, made = np.random.default_rng(seed), 0
    while True:
        lengths = np.clip(random.lognormal(-0.18, 0.6, batch) * usual_length, 12, 5000).astype(int)
        records: list[dict[str, str]] = []
        for length in lengths.tolist():
            text = str(_spell(draws[random.integers(_DRAWS, size=length)], *pieces).data, "utf-32-le")
            title = text[len(text) // 9 :][: 20 if language == "zh" else 50]
            if records and random.random() < _REPOST_SHARE:
                original = records[random.integers(len(records))]
                title, text = original["title"], f"{text[:6]}: {original['text']}"
            records.append({"id": f"made-up-{made}", "title": title, "text": text})
            made += 1
        yield records


@allocating_kernel
def _spell(chosen: np.ndarray, codes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    spelt, size = np.empty((starts[chosen + 1] - starts[chosen]).sum(), np.uint32), 0
    for piece in chosen:
        for at in range(starts[piece], starts[piece + 1]):
            spelt[size] = codes[at]
            size += 1
    return spelt


def write_lines(records: Sequence[dict[str, str]], path: Path) -> Path:
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), encoding="utf-8")
    return path


def _chinese() -> tuple[np.ndarray, np.ndarray]:
    fields = (Path(importlib.util.find_spec("jieba").origin).parent / "dict.txt").read_text(encoding="utf-8").split()
    return _with_marks(fields[::3], np.array(fields[1::3], float), "，", "。")


def _english_like(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    ranks = np.arange(1, 100_001)
    letters = "".join(random.choice(list("eeeettaaooiinnsshhrrddllcumwfgypbvk"), 12 * len(ranks)))
    words = [
        letters[12 * rank - 12 : 12 * rank][: 2 + int(np.log(rank) * 0.6)] + " " for rank in range(1, len(ranks) + 1)
    ]
    return _with_marks(words, 1 / ranks, ", ", ". ")


def _with_marks(words: list[str], frequencies: np.ndarray, comma: str, stop: str) -> tuple[np.ndarray, np.ndarray]:
    figures = [f"{figure} " for figure in range(2000)]
    shares = np.concatenate([[0.08, 0.04], 0.004 / np.arange(1, len(figures) + 1)])
    return np.array([*words, comma, stop, *figures], object), np.append(frequencies, shares * frequencies.sum())
