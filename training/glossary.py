"""Writes the judge's glossary. Run it, and then training.collect, after any change to its sources or the tokenizer.

    python -m training.glossary FOLDER

Meanings come from synonyms.txt. The weights of furniture are a logistic regression on words and pairs of words, fitted
on lines.txt and on the article streams in FOLDER, which need no labels: a passage at the edge of several unrelated
articles is furniture, and one from the middle of a single article is not.
"""

import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import optimize, sparse, special

from streamdedup import Document
from streamdedup.kernels.jit import GOLDEN, Array
from streamdedup.methods.hybrid import glossary
from streamdedup.methods.hybrid.tokens import ADDRESS, tokenize
from streamdedup.text.marking import NEW_PASSAGE, mark_texts
from training.streams import read_documents

LINES_PATH, SYNONYMS_PATH = Path(__file__).with_name("lines.txt"), Path(__file__).with_name("synonyms.txt")

Passage = tuple[int, ...]  # The hash of each token.

_LEAST_RECURRENCES = 3
_OPENING, _ENDING = 2, 5  # Passages.
_MOST_OF_A_SITE, _MOST_OF_A_STREAM = 25, 8000
_LEAST_USES = 3  # By weight. A rarer word is most often one site's name.
_WRITTEN_WEIGHTS, _FOUND_WEIGHTS = {True: 6.0, False: 9.0}, {True: 1.0, False: 0.3}  # For furniture, and for news.
_PENALTY = 0.3
_MOST_FEATURES = 30_000
_MEANING_OF_HEADING = {"light": glossary.SAYS_NOTHING, "per cent": glossary.PER_CENT, "past": glossary.PAST}
_THOUSANDS = "{n}000, {n}k, {n} thousand, {n} тыс, {n} тысяч, {n} bin, {n} mil, {n} ribu, {n}천"
_ON_THE_HOUR = "{h}:00, {h}h, {h}h00, {h} uhr, {h}:00 uhr, {h}点, {h}时, {h}点整, {h}時, {h}시"
_HALF_PAST = "{h}:30, {h}h30, {h}点半, {h}点30分, {h}时30分, {h}時半, {h}時30分"
_MORNING = (
    "{h}am, {h}:00am, 上午{h}点, 上午{h}时, 早上{h}点, 午前{h}時, 오전 {h}시",
    "{h}:30am, 上午{h}点半, 早上{h}点半",
)
_AFTERNOON = (
    "{h}pm, {h}:00pm, 下午{h}点, 下午{h}时, 晚上{h}点, 晚{h}点, 晚{h}时, 午後{h}時, 오후 {h}시",
    "{h}:30pm, {h}.30pm, 下午{h}点半, 晚上{h}点半, 晚{h}点半",
)


def read_sections(path: Path) -> Iterator[tuple[str, str]]:
    """Yields each line of a file after the heading that it stands under, which begins with `## `."""
    heading = ""
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("## "):
            heading = line[3:]
        elif heading and line:
            yield heading, line


def read_lines() -> tuple[list[str], list[str]]:
    """Returns the made-up lines of furniture, and those of news."""
    lines = list(read_sections(LINES_PATH))
    return [line for of, line in lines if "furniture" in of], [line for of, line in lines if "news" in of]


def passages_of(texts: Sequence[str]) -> Iterator[list[Passage]]:
    """Yields the passages of each text."""
    for start in range(0, len(texts), 500):
        tokens = tokenize(mark_texts(texts[start : start + 500]))
        values = tokens.values[: tokens.starts[-1]]
        words = np.where(values["weight"] == 1, values["key"], values["term"])
        words = np.where(values["class"] == ADDRESS, glossary.ANY_ADDRESS, words).tolist()
        cuts = np.append(np.flatnonzero(values["break"] == NEW_PASSAGE), len(values))
        for first, end in pairwise(cuts.searchsorted(tokens.starts).tolist()):
            yield [tuple(words[begin:stop]) for begin, stop in pairwise(cuts[first : end + 1].tolist())]


def hash_phrase(words: Sequence[int]) -> int:
    """Does as `glossary.extended` does in a kernel."""
    phrase = 0
    for word in words:
        phrase = (phrase * glossary.PHRASE_FACTOR + word) & 0xFFFFFFFF
    return phrase


def synonym_groups() -> Iterator[tuple[str, str]]:
    """Yields the heading of each group, and its phrases. Amounts and times of day are spelt out here."""
    yield from read_sections(SYNONYMS_PATH)
    yield from (("amounts", _THOUSANDS.format(n=n)) for n in range(1, 1000))
    for hour in range(1, 24):
        halves = _MORNING if hour < 12 else _AFTERNOON
        for whole_day, half_day in zip((_ON_THE_HOUR, _HALF_PAST), halves, strict=True):
            yield "times", f"{whole_day.format(h=hour)}, {half_day.format(h=hour % 12 or 12)}"


def meanings() -> dict[int, int]:
    """Returns the meaning of each phrase's hash. Of two groups with one phrase, the first keeps it."""
    phrases = [
        (_MEANING_OF_HEADING.get(heading, meaning), phrase.strip())
        for meaning, (heading, line) in enumerate(synonym_groups(), glossary.PAST + 1)
        for phrase in line.split(",")
    ]
    # The words around a phrase keep one that is also a filler from being dropped as noise.
    texts = [
        f"x {phrase} x" if phrase.isascii() or not "ぁ" <= phrase < "가" else f"x{phrase}x" for _, phrase in phrases
    ]
    found: dict[int, int] = {}
    for (meaning, _), passages in zip(phrases, passages_of(texts), strict=True):
        words = [word for passage in passages for word in passage][1:-1]
        if 0 < len(words) <= glossary.LONGEST_PHRASE:
            found.setdefault(hash_phrase(words), meaning)
    return found


def found_examples(documents: list[Document]) -> Iterator[tuple[Passage, bool]]:
    """Yields some of a stream's passages, and whether each is furniture."""
    articles = list(passages_of([document.text for document in documents]))
    counts = Counter(passage for article in articles for passage in set(article))
    leads: dict[Passage, set[Passage]] = defaultdict(set)
    outlets, news = {}, []
    for document, article in zip(documents, articles, strict=True):
        own = [passage for passage in article if counts[passage] == 1]
        if 2 * sum(map(len, own)) > sum(map(len, article)):  # It is no copy, and no member of a series.
            news += [passage for passage in article[_OPENING:-_ENDING] if counts[passage] == 1]
            for passage in article[:_OPENING] + article[-_ENDING:]:
                leads[passage].add(own[0])
                outlets[passage] = document.outlet
    taken: Counter[str] = Counter()
    for passage, outlet in outlets.items():
        if len(leads[passage]) >= _LEAST_RECURRENCES and (not outlet or taken[outlet] < _MOST_OF_A_SITE):
            taken[outlet] += 1
            yield passage, True
    titles = [passage for title in passages_of([document.title for document in documents]) for passage in title[:1]]
    for passages, count in ((news, _MOST_OF_A_STREAM), (titles, _MOST_OF_A_STREAM // 4)):
        yield from ((passage, False) for passage in random.Random(0).sample(passages, min(count, len(passages))))


def written_examples() -> list[tuple[Passage, bool]]:
    return [
        (passage, is_furniture)
        for lines, is_furniture in zip(read_lines(), (True, False), strict=True)
        for passages in passages_of(lines)
        for passage in passages
    ]


def features_of(passage: Passage) -> list[int]:
    """Returns the phrases whose weights `glossary.furniture_odds` adds up."""
    return [*passage, *map(hash_phrase, pairwise(passage))]


def fit_weights(found: list[tuple[Passage, bool]], written: list[tuple[Passage, bool]]) -> dict[int, int]:
    """Returns the weight of each phrase, in steps. It fits twice: with every phrase, then with those that matter."""
    passages, targets = zip(*found, *written, strict=True)
    costs = np.array([_FOUND_WEIGHTS[each] for _, each in found] + [_WRITTEN_WEIGHTS[each] for _, each in written])
    rows = list(map(features_of, passages))
    phrases, columns = np.unique(np.concatenate(rows), return_inverse=True)
    table = sparse.csr_array((np.ones(len(columns)), columns, np.cumsum([0, *map(len, rows)]))).tocsc()
    uses = costs @ table
    priors = (
        glossary.FIRST_ODDS + glossary.ODDS_A_TOKEN * np.array(list(map(len, passages)))
    ) / glossary.STEPS_A_LOG_ODDS
    kept = np.flatnonzero(uses >= _LEAST_USES)
    weights = _regress(table[:, kept], priors, np.array(targets), costs)
    kept = kept[np.argsort(-np.abs(weights) * np.log1p(uses[kept]))[:_MOST_FEATURES]]
    steps = (_regress(table[:, kept], priors, np.array(targets), costs) * glossary.STEPS_A_LOG_ODDS).round().astype(int)
    return {phrase: step for phrase, step in zip(phrases[kept].tolist(), steps.tolist(), strict=True) if step}


def _regress(table: sparse.csc_array, priors: Array, targets: Array, costs: Array) -> Array:
    def loss(weights: Array) -> tuple[float, Array]:
        odds = priors + table @ weights
        errors = costs @ np.logaddexp(0, np.where(targets, -odds, odds))
        slopes = table.T @ (costs * (special.expit(odds) - targets))
        return errors + _PENALTY * weights @ weights / 2, slopes + _PENALTY * weights

    start = np.zeros(table.shape[1])
    return optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 150}).x


def as_table(meaning_of: dict[int, int], weights: dict[int, int]) -> Array:
    table = np.zeros(1 << glossary.TABLE_BITS, np.uint64)
    for phrase in sorted(meaning_of.keys() | weights.keys()):
        slot = phrase * int(GOLDEN) % (1 << 64) >> (64 - glossary.TABLE_BITS)
        while table[slot]:
            slot = (slot + 1) % len(table)
        table[slot] = phrase << 32 | meaning_of.get(phrase, glossary.NO_MEANING) << 16 | weights.get(phrase, 0) & 0xFFFF
    return table


def main() -> None:
    paths = sorted(Path(sys.argv[1], "streams").glob("*-news*.jsonl.gz"))
    found = [example for path in paths for example in found_examples(read_documents(path))]
    np.savez_compressed(glossary.GLOSSARY_PATH, table=as_table(meanings(), fit_weights(found, written_examples())))


if __name__ == "__main__":
    main()
