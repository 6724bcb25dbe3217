"""`release`: delivers a message that was wrongly withheld as a duplicate, and indexes it as a story of its own.

The record, the index's changes and a receipt commit in one transaction, under the shard's transactional id. So a
command that is killed has done all or nothing, and a second one finds the receipt.
"""

import dataclasses
from collections import deque
from dataclasses import dataclass
from datetime import datetime

from streamdedup.engine.engine import Arrival
from streamdedup.errors import BrokerError, InputError
from streamdedup.feeds.reader import RecordReader
from streamdedup.kafka.cluster import Cluster, partitions_of
from streamdedup.kafka.records import KafkaRecord
from streamdedup.kafka.topics import Target, find_targets
from streamdedup.model import Document, Reading, Rejection, Verdict
from streamdedup.monitor.logs import printable
from streamdedup.ops.amendment import (
    as_owner,
    copy_of_shard,
    current_checkpoint,
    never_ran,
    require_changelogs,
)
from streamdedup.ops.overwrite import OverwriteGuard
from streamdedup.service.batch import RoutedRecords
from streamdedup.service.browse import Browser, OffsetRanges, OutputRecord
from streamdedup.service.config import AppConfig, WallClock
from streamdedup.service.outputs import Outputs
from streamdedup.service.settings import TopicSettings
from streamdedup.service.sharded.handoff import shard_of
from streamdedup.service.state.changelog import Changelog
from streamdedup.service.state.checkpoint import Checkpoint, Phase
from streamdedup.service.state.writer import ShardWriter
from streamdedup.service.topics import TopicFinder

_MOST_LISTED = 5


@dataclass(frozen=True)
class Request:
    """Which message is meant. `name` is its id or its source; the others narrow an id that is ambiguous."""

    name: str
    scope: str | None = None
    source: str | None = None
    since: datetime | None = None


@dataclass(frozen=True)
class WithheldFinder:
    """Its methods block while they read topics, and raise `InputError` with what the operator should do."""

    browser: Browser
    topics: TopicSettings
    reader: RecordReader

    def find(self, request: Request) -> tuple[OutputRecord, bool]:
        """Returns the duplicate, and whether the unique topic shows that it was released."""
        sources: set[str] = set()
        examples: deque[OutputRecord] = deque(maxlen=_MOST_LISTED)
        was_released = False
        other: OutputRecord | None = None
        for output in self.browser.outputs(self.topics.outputs, request.since):
            if not self._is_named(output, request):
                continue
            # A released record stands for its duplicate too, which may have passed retention.
            if output.dedup["verdict"] != "duplicate" and "released" not in output.dedup:
                other = output
                continue
            was_released = was_released or "released" in output.dedup
            if output.dedup["source"] not in sources:
                sources.add(output.dedup["source"])
                examples.append(output)
        if not sources:
            raise InputError(printable(self._why_not_found(request, other)))
        if len(sources) > 1:
            choices = ", ".join(map(self._as_choice, examples)) + (", ..." if len(sources) > len(examples) else "")
            problem = f"{len(sources):,} duplicates have the id {request.name!r}"
            raise InputError(printable(f"{problem}; choose one with --scope or --source: {choices}"))
        return examples[0], was_released

    def read(self, withheld: OutputRecord) -> tuple[KafkaRecord, Document]:
        """Refuses settings that read it otherwise than the service did: it would be indexed as something else."""
        record = self.browser.input_of(withheld, self.topics.inputs)
        if record is None:
            raise InputError(
                f"the duplicate at {withheld.record.source} has no value, "
                f"and the input no longer has one at {withheld.dedup['source']}"
            )
        (reading,) = self.reader.read([record])
        scope = self._scope(withheld)
        if isinstance(reading, Rejection):
            difference = f"cannot be read ({reading.reason})"
        elif not _is_in_header(reading.id, withheld.dedup["id"]):
            difference = f"has the id {reading.id!r}, not {withheld.dedup['id']!r}"
        elif not _is_in_header(reading.scope, scope):
            difference = f"has the scope {reading.scope!r}, not {scope!r}"
        else:
            return record, reading
        raise InputError(printable(f"with these settings, {record.source} {difference}; give the ones that `run` has"))

    def _is_named(self, output: OutputRecord, request: Request) -> bool:
        dedup = output.dedup
        if request.name not in (dedup["id"], dedup["source"]) or request.source not in (None, dedup["source"]):
            return False
        if output.origin is None or output.origin.topic not in self.topics.inputs:  # Apps may share their outputs.
            return False
        return request.scope is None or request.scope == self._scope(output)

    def _scope(self, output: OutputRecord) -> str:
        """Returns an output's scope.

        The first release wrote no headers for the scope and the story, so its records are read again.
        """
        if "scope" in output.dedup or "story" in output.dedup:
            return output.dedup.get("scope", "")
        record = self.browser.input_of(output, self.topics.inputs)
        reading = self.reader.read([record])[0] if record else None
        return reading.scope if isinstance(reading, Document) else ""

    def _as_choice(self, duplicate: OutputRecord) -> str:
        scope = self._scope(duplicate)
        return f"{duplicate.dedup['source']} (scope {scope})" if scope else duplicate.dedup["source"]

    def _why_not_found(self, request: Request, other: OutputRecord | None) -> str:
        if other is None:
            narrowed = " that match these options" if request != Request(request.name) else ""
            return f"{request.name!r} is not among the duplicates in {self.topics.duplicate_topic}{narrowed}"
        if other.dedup["verdict"] == "dead-letter":
            return f"{request.name!r} is a dead letter, not a duplicate; send it back with `streamdedup redrive --id`"
        return f"{request.name!r} was not withheld: it is at {other.record.source}"


def _is_in_header(text: str, header: str) -> bool:
    """Says whether the header stands for `text`.

    A header cannot hold a lone surrogate, and has a question mark in its place.
    """
    return header in (text, text.encode("utf-8", "replace").decode())


@dataclass(frozen=True)
class Release:
    """`verdict` is None if the message had been released before."""

    withheld: OutputRecord
    verdict: Verdict | None


@dataclass(frozen=True)
class Releaser:
    cluster: Cluster
    browser: Browser
    config: AppConfig
    reader: RecordReader

    def release(self, request: Request) -> Release:
        """Blocks while it reads the outputs and restores one shard. Raises `InputError` if it cannot be released."""
        changelogs = require_changelogs(self.cluster, self.config.names)
        self._require_releasable(current_checkpoint(changelogs[0], self.config.names))
        finder = WithheldFinder(self.browser, self.config.topics, self.reader)
        withheld, was_released = finder.find(request)
        receipts_read = self.browser.ranges([self.config.names.release_receipts])
        if was_released or self._has_receipt(withheld, receipts_read):
            return Release(withheld, None)
        record, document = finder.read(withheld)
        changelog = changelogs[shard_of(document.scope, len(changelogs))]
        return Release(withheld, self._deliver(withheld, record, document, changelog, receipts_read))

    def _deliver(
        self,
        withheld: OutputRecord,
        record: KafkaRecord,
        document: Document,
        changelog: Changelog,
        receipts_read: OffsetRanges,
    ) -> Verdict | None:
        """Returns None if another command released it first."""
        cluster, names = self.cluster, self.config.names

        # 1. Do all that takes long while the owner is still running.
        outputs, unique = self._outputs_for(record, document)
        guard = OverwriteGuard(cluster, self.browser, self.reader, unique, record)
        guard.check_history()
        inputs = cluster.describe(self.config.topics.inputs).values()
        receipts = TopicFinder(cluster, inputs).receipts(names.release_receipts)
        receipts_read = receipts_read or {(receipts.name, 0): range(0)}  # The topic may be new.
        checkpoint = self._require_releasable(current_checkpoint(changelog, names))
        # Any partition may have a backlog, and saying so keeps this one message from expiring anything.
        arrival = Arrival([(record.topic, record.partition)], unread=partitions_of(inputs))
        with copy_of_shard(cluster, self.config, changelog.shard, checkpoint) as copy:

            def commit(writer: ShardWriter) -> Verdict | None:
                # 2. With the owner fenced, nothing else can release this message or change its shard.
                if self._has_receipt(withheld, self.browser.ranges_after(receipts_read)):
                    return None
                copy.catch_up(fenced=True)
                self._require_releasable(copy.checkpoint)
                decision = copy.engine.decide(copy.engine.prepare([document], arrival=arrival), release=True)
                (verdict,) = decision.verdicts

                # 3. Deliver it, index it and write its receipt, all in one transaction.
                mark = "dedup-released", withheld.record.source
                with writer.transaction(copy.checkpoint, decision) as producer:
                    outputs.send(producer, RoutedRecords([record], [document], [verdict]), extra_headers=[mark])
                    producer.send(receipts.name, b"", _receipt(withheld), 0)
                    guard.check_latest(producer)
                return verdict

            return as_owner(cluster, changelog, [unique, receipts, *copy.targets.values()], commit, copy.replica)

    def _has_receipt(self, withheld: OutputRecord, ranges: OffsetRanges) -> bool:
        return _receipt(withheld) in {message.key() for message in self.browser.scan(ranges)}

    def _outputs_for(self, record: KafkaRecord, document: Document) -> tuple[Outputs, Target]:
        """Returns the writer of the outputs, and the unique topic. Raises if that would refuse the record."""
        topics = dataclasses.replace(self.config.topics, payloads=True)
        found = find_targets(self.cluster, topics.outputs)
        if missing := set(topics.outputs) - found.keys():
            raise BrokerError(f"topic {min(missing)} does not exist; give the output topics that `run` has")
        # It goes to the unique topic whatever the others would take.
        unique, config = found[topics.unique_topic], dataclasses.replace(self.config, topics=topics)
        outputs = Outputs(config, dict.fromkeys(topics.outputs, unique), WallClock())
        readings: list[Reading] = [document]
        outputs.screen([record], readings)
        if isinstance(readings[0], Rejection):
            raise InputError(f"{unique.name} would refuse {record.source}: {readings[0].reason}")
        return outputs, unique

    def _require_releasable(self, checkpoint: Checkpoint | None) -> Checkpoint:
        app_id = self.config.names.app_id
        if checkpoint is None:
            raise never_ran(self.config.names)
        if checkpoint.phase is Phase.WARMING_UP:
            raise BrokerError(f"app {app_id} is still warming up; use --app-id {checkpoint.replaces}")
        return checkpoint


def _receipt(withheld: OutputRecord) -> bytes:
    """Names the input record. The id tells it from one at the same offset of an input that was created anew."""
    return f"{withheld.dedup['source']}:{withheld.dedup['id']}".encode()
