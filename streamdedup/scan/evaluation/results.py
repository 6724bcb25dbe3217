"""What an evaluation found, as a table and as JSON."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from streamdedup.scan.evaluation.labels import Label

# What it is called when a pair with this label is judged a duplicate.
_HEADINGS = {Label.COPY: "copies caught", Label.DIFFERENT: "stories swallowed", Label.UPDATE: "updates withheld"}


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
