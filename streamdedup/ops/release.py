"""`release`: delivers a message that was wrongly withheld as a duplicate, and indexes it as a story of its own.

The record, the index's changes and a receipt commit in one transaction, under the shard's transactional id. So a
command that is killed has done all or nothing, and a second one finds the receipt.
"""

import dataclasses
from dataclasses import dataclass
from datetime import datetime

from confluent_kafka import Message

from streamdedup.engine.engine import Arrival
from streamdedup.errors import BrokerError, InputError
from streamdedup.feeds.reader import RecordReader
from streamdedup.index.settings import IndexSettings
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.topics import Target, find_targets
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, Rejection, Verdict
from streamdedup.monitor.logs import printable
from streamdedup.ops.amendment import as_owner, copy_of_shard, current_checkpoint, never_ran, with_window
from streamdedup.ops.browse import Browser, Output, Spans
from streamdedup.ops.lookup import changelogs_of
from streamdedup.ops.overwrite import OverwriteGuard
from streamdedup.service.batch import Reading, Routed
from streamdedup.service.input.handoff import shard_of
from streamdedup.service.input.positions import partitions_of
from streamdedup.service.input.records import Record
from streamdedup.service.names import Names
from streamdedup.service.outputs import Outputs
from streamdedup.service.settings import TopicSettings
from streamdedup.service.state.checkpoint import Checkpoint, Phase
from streamdedup.service.topics import TopicFinder, TopicLayout

_MOST_LISTED = 5


@dataclass(frozen=True)
class Request:
    """Which message is meant. `name` is its id or its source; the others narrow an id that is ambiguous."""

    name: str
    scope: str | None = None
    source: str | None = None
    since: datetime | None = None


@dataclass(frozen=True)
class Release:
    """`verdict` is None if the message had been released before."""

    withheld: Output
    verdict: Verdict | None


class Releaser:
    def __init__(
        self,
        cluster: Cluster,
        browser: Browser,
        names: Names,
        topics: TopicSettings,
        reader: RecordReader,
        match: MatchSettings,
        index: IndexSettings,
    ) -> None:
        self._cluster, self._browser, self._names, self._reader = cluster, browser, names, reader
        self._topics = dataclasses.replace(topics, payloads=True)
        self._match, self._index = match, index

    def release(self, request: Request) -> Release:
        """Blocks while it reads the outputs and restores one shard. Raises `InputError` if it cannot be released."""
        cluster, names = self._cluster, self._names
        changelogs = changelogs_of(cluster, names)
        if not changelogs:
            raise never_ran(names)
        _require_releasable(current_checkpoint(changelogs[0], names), names)

        # 1. Find the message, and do all that takes long while the owner is still running.
        withheld, was_delivered = self._find(request)
        receipts = self._browser.spans([names.release_receipts])
        if was_delivered or self._has_receipt(withheld, receipts):
            return Release(withheld, None)
        record = self._record(withheld)
        document = self._read(record, withheld)
        outputs, unique = self._outputs(record, document)
        guard = OverwriteGuard(cluster, self._browser, self._reader, unique, record)
        guard.check_history()
        inputs = cluster.describe(self._topics.inputs).values()
        receipt_topic = TopicFinder(cluster, inputs, [names.release_receipts]).receipts(names.release_receipts)
        receipts = receipts or {
            (names.release_receipts, number): range(0) for number in range(receipt_topic.partitions)
        }

        shard = shard_of(document.scope, len(changelogs))
        checkpoint = _require_releasable(current_checkpoint(changelogs[shard], names), names)
        index = with_window(self._index, checkpoint.window)
        # Any partition may have a backlog, and saying so keeps this one message from expiring anything.
        arrival = Arrival([(record.topic, record.partition)], unread=partitions_of(inputs))
        # An owner that answers questions keeps stories' records. To any other, one record that expires does no harm.
        with copy_of_shard(cluster, names, shard, checkpoint, self._match, index, keeps_records=True) as copy:

            def commit(producer: TransactionalProducer) -> Verdict | None:
                # 2. With the owner fenced, nothing else can release this message or change its shard.
                if self._has_receipt(withheld, self._browser.spans_after(receipts)):
                    return None
                copy.catch_up(fenced=True)
                _require_releasable(copy.checkpoint, names)
                decision = copy.engine.decide(copy.engine.prepare([document], arrival=arrival), release=True)
                (verdict,) = decision.verdicts

                # 3. Deliver it, index it and write its receipt, all in one transaction.
                producer.begin()
                released = [("dedup-released", withheld.record.source)]
                outputs.send(producer, [Routed(record, document, verdict)], extra_headers=released)
                copy.append(producer, decision)
                producer.send(names.release_receipts, b"", _receipt(withheld), 0)
                guard.check_latest(producer)
                producer.commit()
                return verdict

            targets = [unique, receipt_topic, *copy.targets.values()]
            return Release(withheld, as_owner(cluster, names, shard, targets, commit))

    def _find(self, request: Request) -> tuple[Output, bool]:
        """Returns the one duplicate that the request names, and whether the unique topic shows it as released."""
        duplicates: dict[str, Output] = {}  # By source.
        released: set[str] = set()
        other: Output | None = None
        for output in self._browser.outputs(self._topics.outputs, request.since):
            if not self._is_named(output, request):
                continue
            if output.facts["verdict"] == "duplicate":
                duplicates[output.facts["source"]] = output
            elif "released" in output.facts:
                released.add(output.facts["source"])
                duplicates.setdefault(output.facts["source"], output)  # Its duplicate may have passed retention.
            else:
                other = output
        if not duplicates:
            raise InputError(printable(self._why_not_found(request, other)))
        if len(duplicates) > 1:
            raise InputError(printable(self._ambiguity(request, list(duplicates.values()))))
        ((source, withheld),) = duplicates.items()
        return withheld, source in released

    def _is_named(self, output: Output, request: Request) -> bool:
        facts = output.facts
        if request.name not in (facts["id"], facts["source"]) or request.source not in (None, facts["source"]):
            return False
        if output.origin is None or output.origin.topic not in self._topics.inputs:  # Apps may share their outputs.
            return False
        return request.scope is None or request.scope == self._scope(output)

    def _scope(self, output: Output) -> str:
        """The first release wrote no header for the scope, so such a record is read again."""
        if "scope" in output.facts or "story" in output.facts:
            return output.facts.get("scope", "")
        record = self._fetch(output)
        reading = self._reader.read([record])[0] if record else None
        return reading.scope if isinstance(reading, Document) else ""

    def _why_not_found(self, request: Request, other: Output | None) -> str:
        if other is None:
            narrowed = " that match these options" if request != Request(request.name) else ""
            return f"{request.name!r} is not among the duplicates in {self._topics.duplicate_topic}{narrowed}"
        if other.facts["verdict"] == "dead-letter":
            return f"{request.name!r} is a dead letter, not a duplicate; send it back with `streamdedup redrive --id`"
        return f"{request.name!r} was not withheld: it is at {other.record.source}"

    def _ambiguity(self, request: Request, duplicates: list[Output]) -> str:
        choices = []
        for duplicate in duplicates[-_MOST_LISTED:]:
            scope = self._scope(duplicate)
            choices.append(duplicate.facts["source"] + (f" (scope {scope})" if scope else ""))
        more = ", ..." if len(duplicates) > len(choices) else ""
        return (
            f"{len(duplicates):,} duplicates have the id {request.name!r}; "
            f"choose one with --scope or --source: {', '.join(choices)}{more}"
        )

    def _has_receipt(self, withheld: Output, spans: Spans) -> bool:
        return _receipt(withheld) in map(Message.key, self._browser.scan(spans))

    def _fetch(self, output: Output) -> Record | None:
        if record := output.as_input():
            return record
        keeps_times = self._browser.keeps_times(self._topics.duplicate_topic)
        return self._browser.fetch_input(output, self._topics.inputs, keeps_times)

    def _record(self, withheld: Output) -> Record:
        record = self._fetch(withheld)
        if record is None:
            raise InputError(
                f"the duplicate at {withheld.record.source} has no value, "
                f"and the input no longer has one at {withheld.facts['source']}"
            )
        return record

    def _read(self, record: Record, withheld: Output) -> Document:
        """Raises unless these settings read the record as the service did: it would be indexed as something else."""
        (reading,) = self._reader.read([record])
        if isinstance(reading, Rejection):
            difference = f"cannot be read ({reading.reason})"
        elif _as_header(reading.id) != withheld.facts["id"]:
            difference = f"has the id {reading.id!r}, not {withheld.facts['id']!r}"
        elif _as_header(reading.scope) != _as_header(self._scope(withheld)):
            difference = f"has the scope {reading.scope!r}, not {self._scope(withheld)!r}"
        else:
            return reading
        raise InputError(printable(f"with these settings, {record.source} {difference}; give the ones that `run` has"))

    def _outputs(self, record: Record, document: Document) -> tuple[Outputs, Target]:
        """Returns the writer of the outputs, and the unique topic. Raises if that would refuse the record."""
        topics, changelog = self._topics, self._names.changelog
        found = find_targets(self._cluster, [*topics.outputs, changelog])
        if missing := set(topics.outputs) - found.keys():
            raise BrokerError(f"topic {min(missing)} does not exist; give the output topics that `run` has")
        targets = {name: found[name] for name in topics.outputs}
        layout = TopicLayout("", found[changelog].partitions, {}, targets, found[changelog], None)
        outputs = Outputs(topics, layout)
        readings: list[Reading] = [document]
        outputs.screen([record], readings)
        if isinstance(readings[0], Rejection):
            raise InputError(f"{topics.unique_topic} would refuse {record.source}: {readings[0].reason}")
        return outputs, found[topics.unique_topic]


def _require_releasable(checkpoint: Checkpoint | None, names: Names) -> Checkpoint:
    if checkpoint is None:
        raise never_ran(names)
    if checkpoint.format == "1":
        raise BrokerError(
            f"app {names.app_id} is still in format 1, and a release would stop its processes; upgrade them first"
        )
    if checkpoint.phase is Phase.WARMING_UP:
        raise BrokerError(f"app {names.app_id} is still warming up; use --app-id {checkpoint.replaces}")
    return checkpoint


def _receipt(withheld: Output) -> bytes:
    """Names the input record. The id tells it from one at the same offset of an input that was created anew."""
    return f"{withheld.facts['source']}:{withheld.facts['id']}".encode()


def _as_header(text: str) -> str:
    return text.encode("utf-8", "replace").decode()
