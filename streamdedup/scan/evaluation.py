"""The body of `evaluate`. Each pair goes through the real engine, so a copy that the index misses counts as missed."""

import heapq
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from streamdedup.errors import InputError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.methods.settings import THRESHOLDS, MatchSettings
from streamdedup.scan.comparison import judge_pairs, pair_engine
from streamdedup.scan.outputs import refuse_overlap
from streamdedup.scan.pairs import Label, PairColumns, PairReader
from streamdedup.scan.report import ShownPair, certainty, require_writable, write_page

# What it is called when a pair with this label is judged a duplicate.
_HEADINGS = {Label.COPY: "copies caught", Label.DIFFERENT: "stories swallowed", Label.UPDATE: "updates withheld"}

_THRESHOLDS_TRIED = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MISTAKES_SHOWN = 100


@dataclass
class ThresholdResult:
    """How many pairs of each label were judged duplicates. `is_chosen` marks the threshold that the user set."""

    threshold: float | None
    strictness: str | None
    is_chosen: bool
    withheld: Counter[Label] = field(default_factory=Counter)

    @property
    def note(self) -> str:
        notes = [self.strictness, "in use" if self.is_chosen and self.threshold else None]
        return ", ".join(note for note in notes if note)


@dataclass
class Evaluation:
    """`pairs` counts the pairs of each label, and `left_out` describes the rows that were not scored."""

    results: list[ThresholdResult]
    pairs: Counter[Label] = field(default_factory=Counter)
    left_out: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        copies, different, updates = (self.pairs[label] for label in _HEADINGS)
        return f"{self.pairs.total():,} labelled: {copies:,} copy, {different:,} different, {updates:,} update"

    @property
    def headings(self) -> list[str]:
        return ["threshold", *(_HEADINGS[label] for label in self._labels_present())]

    def cells(self, result: ThresholdResult) -> list[str]:
        """Returns one row of the table, under `headings`."""
        cells = ["none" if result.threshold is None else f"{result.threshold:g}"]
        for label in self._labels_present():
            cells.append(f"{result.withheld[label]:,} ({result.withheld[label] / self.pairs[label]:.1%})")
        return cells

    def mistake_count(self, label: str) -> int:
        """Returns how many pairs with this label were judged wrongly, at the threshold in use."""
        withheld = next(result.withheld[Label(label)] for result in self.results if result.is_chosen)
        return self.pairs[Label.COPY] - withheld if Label(label) is Label.COPY else withheld

    def to_dict(self) -> dict[str, Any]:
        thresholds = [
            {
                "threshold": result.threshold,
                "strictness": result.strictness,
                "in_use": result.is_chosen,
                **{heading.replace(" ", "_"): result.withheld[label] for label, heading in _HEADINGS.items()},
            }
            for result in self.results
        ]
        pairs = {label.value: self.pairs[label] for label in _HEADINGS}
        return {"pairs": pairs, "thresholds": thresholds, "left_out": self.left_out}

    def _labels_present(self) -> list[Label]:
        return [label for label in _HEADINGS if self.pairs[label]]


def run_evaluation(
    paths: Sequence[Path], columns: PairColumns, feed: FeedSettings, match: MatchSettings, report: Path | None = None
) -> Evaluation:
    """Scores the pairs in `paths` at each threshold. Raises InputError if a file is unreadable, or has no pair."""
    reader = PairReader(paths, columns, feed)
    if report:
        refuse_overlap(reader.paths, [report])
        require_writable(report)
    evaluation = Evaluation(_results_to_fill(match))
    mistakes: dict[str, list[ShownPair]] = {label.value: [] for label in Label}

    with ExitStack() as stack:
        settings = [replace(match, threshold=result.threshold) for result in evaluation.results]
        engines = [stack.enter_context(pair_engine(each)) for each in settings]
        for pairs in reader.batches():
            evaluation.pairs.update(pair.label for pair in pairs)
            verdicts_by_engine = judge_pairs(engines, [(pair.earlier, pair.later) for pair in pairs])
            for result, verdicts in zip(evaluation.results, verdicts_by_engine, strict=True):
                for pair, verdict in zip(pairs, verdicts, strict=True):
                    if verdict.is_duplicate:
                        result.withheld[pair.label] += 1
                    if result.is_chosen and verdict.is_duplicate != (pair.label is Label.COPY):
                        mistakes[pair.label.value].append(ShownPair(pair.earlier, pair.later, verdict))
            for label, shown in mistakes.items():
                mistakes[label] = heapq.nlargest(_MISTAKES_SHOWN, shown, key=lambda pair: certainty(pair.verdict))

    if not evaluation.pairs:
        raise InputError(reader.first_problem or "no pair has a label")
    evaluation.left_out = reader.describe_left_out()
    if report:
        write_page(report, "evaluation_report.html", paths, match, evaluation=evaluation, mistakes=mistakes)
    return evaluation


def _results_to_fill(match: MatchSettings) -> list[ThresholdResult]:
    """Returns an empty result for each threshold, or just one for a method that has no threshold."""
    if match.method != "hybrid":
        return [ThresholdResult(None, None, is_chosen=True)]
    names = {threshold: name for name, threshold in THRESHOLDS.items()}
    thresholds = sorted({*_THRESHOLDS_TRIED, *names, match.least_score})
    return [ThresholdResult(each, names.get(each), is_chosen=each == match.least_score) for each in thresholds]
