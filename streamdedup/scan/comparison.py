"""Judges pairs of messages as a feed would, if it held nothing but the two."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from streamdedup.engine.engine import Engine
from streamdedup.index.settings import LEAST_MEMORY, IndexSettings
from streamdedup.kernels.fingerprints import COPY, UPDATE
from streamdedup.methods.base import Pairs
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, Verdict
from streamdedup.text.diff import Change, diff

DocumentPair = tuple[Document, Document]


@dataclass(frozen=True)
class Comparison:
    """The verdict on a later message, with the method's evidence, and what differs from the earlier one."""

    verdict: str
    is_update: bool
    score: float
    similarity: float
    reason: str
    evidence: dict[str, str]
    fingerprints: list[str]
    title_diff: list[tuple[Change, str]]
    text_diff: list[tuple[Change, str]]

    def to_dict(self) -> dict[str, Any]:
        """Returns what `compare --json` prints."""
        return dict(vars(self))


def compare_pair(earlier: Document, later: Document, match: MatchSettings) -> Comparison:
    """Returns the verdict on `later`, with a score and evidence however far apart the two messages are."""
    with pair_engine(match) as engine:
        [[verdict]] = judge_pairs([engine], [(earlier, later)])
        method = engine.analyzer.method
    prints = method.fingerprint([earlier, later])
    judged = method.judge(Pairs.of(prints, [earlier, later]))  # Even if the index would not bring the two together.

    if verdict.score is not None and verdict.similarity is not None:
        score, similarity, reason = verdict.score, verdict.similarity, verdict.reason
    else:
        score, similarity = round(float(judged.scores[0]), 4), round(float(judged.similarities[0]), 4)
        [reason] = method.reasons(judged.findings)
        if judged.relations[0] in (COPY, UPDATE):
            reason = f"they share no index key, so a feed would not compare them; otherwise: {reason}"
    return Comparison(
        verdict=verdict.verdict,
        is_update=verdict.updates is not None,
        score=score,
        similarity=similarity,
        reason=reason,
        evidence=method.details(judged.findings[0]),
        fingerprints=list(prints.in_hex()),
        title_diff=diff(earlier.title, later.title),
        text_diff=diff(earlier.text, later.text),
    )


def pair_engine(match: MatchSettings) -> Engine:
    """Returns an empty engine for `judge_pairs`, in which nothing expires."""
    return Engine(None, match, IndexSettings(window=None, memory=LEAST_MEMORY))


def judge_pairs(engines: Sequence[Engine], pairs: Sequence[DocumentPair]) -> list[list[Verdict]]:
    """Returns each engine's verdict on the later message of each pair. The engines stay empty.

    They must differ only in settings that do not shape fingerprints, since the pairs are analysed once.
    """
    # A scope of its own keeps each pair apart from the rest.
    documents = [replace(each, scope=str(number)) for number, pair in enumerate(pairs) for each in pair]
    analysis = engines[0].analyzer.analyze(documents)
    return [engine.decide(engine.prepare(documents, analysis)).verdicts[1::2] for engine in engines]
