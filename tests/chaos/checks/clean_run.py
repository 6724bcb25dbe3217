"""Compares the duplicates with those of a clean run: the library on the same texts, in order and with true dates."""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta

from streamdedup import Deduplicator, Document, IndexSettings
from tests.chaos.checks.findings import Findings
from tests.chaos.checks.records import Output, Sent

# An edited copy with a wrong date may pass, and so may one that is read late, at the very end of its window.
LEAST_SHARE = 0.99


def check_duplicates(sent: dict[str, Sent], outputs: list[Output], window_ms: int, findings: Findings) -> None:
    """Counts by family and scope. So it does not matter which copy came first, and no surplus hides a shortfall."""
    withheld = {output.source for output in outputs if output.verdict == "duplicate"} & sent.keys()
    found = _count(sent[source] for source in withheld)
    expected = _count(_duplicates_of_a_clean_run(sent.values(), window_ms))
    missed = (expected - found).total()
    findings.figures["duplicates in a clean run"] = expected.total()
    findings.figures["of them missed"] = missed
    findings.figures["duplicates beyond them"] = (found - expected).total()
    if expected.total() - missed < LEAST_SHARE * expected.total():
        findings.breaches["shortfall"].append(f"{missed} missed of {expected.total()}")


def _duplicates_of_a_clean_run(sent: Iterable[Sent], window_ms: int) -> list[Sent]:
    records = sorted((record for record in sent if record.text is not None), key=lambda record: record.true_time)
    documents = [
        Document(each.id, each.text, each.title, each.true_time, each.scope, outlet=each.outlet) for each in records
    ]
    with Deduplicator(index=IndexSettings(window=timedelta(milliseconds=window_ms))) as deduplicator:
        verdicts = deduplicator.check_many(documents)
    return [record for record, verdict in zip(records, verdicts, strict=True) if verdict.verdict == "duplicate"]


def _count(records: Iterable[Sent]) -> Counter[tuple]:
    return Counter((record.family, record.scope) for record in records)
