"""Checks that each record came out once, unchanged and in order, and that each duplicate has an original."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from tests.chaos.checks.findings import Findings
from tests.chaos.checks.records import Output, Sent
from tests.chaos.feed import PAGE

_HOUR_MS = 3_600_000
_RETENTION_MS = 7 * 24 * _HOUR_MS  # Of the outputs.


def check_delivery(
    sent: dict[str, Sent], outputs: list[Output], topic_of: dict[str, str], window_ms: int, findings: Findings
) -> None:
    """`outputs` is in order within each partition. `topic_of` gives each verdict's topic."""
    findings.figures["input records"] = len(sent)
    findings.figures["with a wrong date"] = sum(1 for record in sent.values() if record.is_misdated)
    findings.figures["slow pages"] = sum(1 for record in sent.values() if record.code == "too-slow")
    findings.verdicts.update(output.verdict for output in outputs)
    breaches = findings.breaches

    delivered: dict[str, Output] = {}
    for output in outputs:
        source = output.source
        if output.age_ms > _RETENTION_MS / 2 + _HOUR_MS:
            breaches["short-lived"].append(source)
        if output.is_released and source in sent:
            if output.content != sent[source].content:
                breaches["altered"].append(source)
            continue
        if source not in sent or source in delivered:
            breaches["doubled" if source in sent else "invented"].append(source)
            continue
        delivered[source] = output
        if output.content != sent[source].content:
            breaches["altered"].append(source)
        if topic_of.get(output.verdict) != output.topic:
            breaches["misrouted"].append(source)
        if output.code != sent[source].code:
            breaches["misread"].append(f"{source} ({output.code})")
    for source in sorted(sent.keys() - delivered.keys()):
        breaches["lost"].append(source)
    for source in _reordered(sent, delivered):
        breaches["reordered"].append(source)
    for source in _past_a_delete(sent, [each for each in delivered.values() if each.topic == topic_of["unique"]]):
        breaches["undeleted"].append(source)

    uniques = {source: sent[source] for source, output in delivered.items() if output.topic == topic_of["unique"]}
    copies = [output for output in delivered.values() if output.topic == topic_of["duplicate"]]
    twins: defaultdict[tuple, list[Sent]] = defaultdict(list)
    for copy in copies:
        twins[copy.original_source, sent[copy.source].text].append(sent[copy.source])
    for copy in copies:
        if copy.original_source not in uniques:
            breaches["orphaned"].append(copy.source)
            continue
        record, original = sent[copy.source], sent[copy.original_source]
        # An unchanged re-crawl renews its original, and then stands in for it.
        crawls = [each for each in twins[copy.original_source, original.text] if each.id == original.id]
        stand_ins = [original, *(each for each in crawls if each.true_time < record.true_time)]
        is_near = any(_is_near(record, each, twins[copy.original_source, record.text], window_ms) for each in stand_ins)
        if not (is_near and _is_earlier_kin(record, original, copy.duplicate_of)):
            breaches["mismatched"].append(copy.source)
    for source in _repeated(uniques, window_ms):
        breaches["forgotten"].append(source)


def check_crawls(sent: dict[str, Sent], outputs: list[Output], findings: Findings) -> None:
    """A page's crawl is withheld if, and only if, it has the text of the crawl before it."""
    verdicts = {output.source: output.verdict for output in outputs}
    crawls = {source: record for source, record in sent.items() if (record.id or "").startswith(PAGE)}
    latest: dict[str | None, str | None] = {}
    edited = 0
    for source, crawl in sorted(crawls.items(), key=lambda each: each[1].offset):
        is_unchanged = latest.get(crawl.id) == crawl.text
        edited += crawl.id in latest and not is_unchanged
        if verdicts.get(source) != ("duplicate" if is_unchanged else "unique"):
            findings.breaches["misjudged"].append(source)
        latest[crawl.id] = crawl.text
    findings.figures["edited re-crawls"] = edited


def _reordered(sent: dict[str, Sent], delivered: dict[str, Output]) -> Iterator[str]:
    latest: dict[tuple, tuple[int, int]] = {}
    for source, output in delivered.items():
        record = sent[source]
        if record.text is None:  # Tombstones and dead letters have no scope.
            continue
        line = (record.partition, output.key, record.scope, output.topic)
        partition, offset = latest.get(line, (output.partition, -1))
        if offset > record.offset or partition != output.partition:
            yield source
        latest[line] = (output.partition, record.offset)


def _past_a_delete(sent: dict[str, Sent], uniques: list[Output]) -> Iterator[str]:
    """Whatever their scopes, a key's records stay on the side of its deletes on which they came."""
    newest: dict[tuple, int] = {}
    newest_delete: dict[tuple, int] = {}
    for output in uniques:
        record = sent[output.source]
        line = record.partition, output.key
        if (newest if record.is_delete else newest_delete).get(line, -1) > record.offset:
            yield output.source
        newest[line] = max(newest.get(line, -1), record.offset)
        if record.is_delete:
            newest_delete[line] = record.offset


def _repeated(uniques: dict[str, Sent], window_ms: int) -> Iterator[str]:
    """Only within a quarter of the window: reading out of order after a fault may expire an original early.

    An id that has had another text may return to an earlier one, which is news.
    """
    texts = Counter(id for id, _ in {((record.scope, record.id), record.text) for record in uniques.values()})
    last_seen: dict[tuple, int] = {}
    for source, record in sorted(uniques.items(), key=lambda each: each[1].true_time):
        earlier = last_seen.get((record.scope, record.text))
        is_exempt = record.text is None or record.to_correct or texts[record.scope, record.id] > 1
        if not is_exempt and earlier is not None and record.true_time - earlier < window_ms / 4:
            yield source
        last_seen[record.scope, record.text] = record.true_time


def _is_earlier_kin(copy: Sent, original: Sent, named_id: str | None) -> bool:
    # Only within one input partition do the topics show which of two records came first.
    is_earlier = original.partition != copy.partition or original.offset < copy.offset
    return is_earlier and (original.id, original.family, original.scope) == (named_id, copy.family, copy.scope)


def _is_near(copy: Sent, original: Sent, twins: list[Sent], window_ms: int) -> bool:
    """`twins` have the copy's text and were withheld for this original. If one rightly was, its repeats may be."""
    was_withheld = any(each.is_misdated or abs(each.true_time - original.true_time) <= window_ms for each in twins)
    # Where the dates do not count, the original has only to be in the index, whose expiry may wait for a partition.
    do_dates_count = copy.text != original.text and not was_withheld and not original.is_misdated
    return abs(copy.true_time - original.true_time) <= (window_ms if do_dates_count else 2 * window_ms)
