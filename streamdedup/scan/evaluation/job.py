"""The body of `evaluate`. Each pair goes through the real engine, so a copy that the index misses counts as missed."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from streamdedup.errors import InputError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.methods.settings import THRESHOLDS, MatchSettings
from streamdedup.model import Verdict
from streamdedup.scan.comparison import judge_pairs, pair_engine
from streamdedup.scan.evaluation.columns import PairColumns
from streamdedup.scan.evaluation.labels import Label
from streamdedup.scan.evaluation.pairs import LabelledPair, PairReader
from streamdedup.scan.evaluation.results import Evaluation, ThresholdResult
from streamdedup.scan.outputs.destinations import refuse_overlap
from streamdedup.scan.report.pages import ShownPair, abridged, require_writable, write_page
from streamdedup.scan.report.ranking import TopItems

_THRESHOLDS_TRIED = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MISTAKES_SHOWN = 100


def run_evaluation(
    paths: Sequence[Path], columns: PairColumns, feed: FeedSettings, match: MatchSettings, report: Path | None = None
) -> Evaluation:
    """Raises InputError if a file cannot be read, or if no pair can be scored."""
    reader = PairReader(paths, columns, feed)
    if report:
        refuse_overlap(reader.paths, [report])
        require_writable(report)
    evaluation = Evaluation(_results_to_fill(match))
    mistakes = {label: TopItems[ShownPair](_MISTAKES_SHOWN) for label in Label}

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
                        _note_mistake(mistakes[pair.label], pair, verdict)

    if not evaluation.pairs:
        raise InputError(reader.first_problem or "no pair has a label")
    evaluation.left_out = reader.describe_left_out()
    if report:
        shown = {label.value: pairs.highest_first() for label, pairs in mistakes.items()}
        write_page(report, "evaluation.html", paths, match, evaluation=evaluation, mistakes=shown)
    return evaluation


def _results_to_fill(match: MatchSettings) -> list[ThresholdResult]:
    """Returns an empty result for each threshold.

    Only the hybrid method has a threshold, so any other has one result.
    """
    if match.method != "hybrid":
        return [ThresholdResult(None, None, is_chosen=True)]
    names = {threshold: name for name, threshold in THRESHOLDS.items()}
    thresholds = sorted({*_THRESHOLDS_TRIED, *names, match.least_score})
    return [ThresholdResult(each, names.get(each), is_chosen=each == match.least_score) for each in thresholds]


def _note_mistake(mistakes: TopItems[ShownPair], pair: LabelledPair, verdict: Verdict) -> None:
    """Keeps a pair for the report. The surest mistakes rank highest."""
    score = verdict.score or 0
    rank = (score if verdict.is_duplicate else -score,)
    if mistakes.would_keep(rank):
        mistakes.add(rank, ShownPair(abridged(pair.earlier), abridged(pair.later), verdict))
