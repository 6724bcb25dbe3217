"""`release`: delivers a message that was wrongly withheld as a duplicate, and indexes it as a story of its own.

The record, the index's changes and a receipt commit in one transaction, under the shard's transactional id. So a
command that is killed has done all or nothing, and a second one finds the receipt.
"""

import dataclasses
from dataclasses import dataclass

from streamdedup.engine.engine import Arrival
from streamdedup.errors import BrokerError, InputError
from streamdedup.feeds.reader import RecordReader
from streamdedup.index.settings import IndexSettings
from streamdedup.kafka.cluster import Cluster, partitions_of
from streamdedup.kafka.topics import Target, find_targets
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, Reading, Rejection, Verdict
from streamdedup.ops.amendment import (
    as_owner,
    copy_of_shard,
    current_checkpoint,
    never_ran,
    require_changelogs,
    with_stories,
    with_window,
)
from streamdedup.ops.browse import Browser, OffsetRanges, OutputRecord
from streamdedup.ops.overwrite import OverwriteGuard
from streamdedup.ops.withheld import Request, WithheldFinder
from streamdedup.service.batch import RoutedRecords
from streamdedup.service.input.handoff import shard_of
from streamdedup.service.input.records import KafkaRecord
from streamdedup.service.names import Names
from streamdedup.service.outputs import Outputs
from streamdedup.service.settings import TopicSettings
from streamdedup.service.state.changelog import Changelog
from streamdedup.service.state.checkpoint import Checkpoint, Phase
from streamdedup.service.topics import TopicFinder, TopicLayout
from streamdedup.stories.settings import StorySettings


@dataclass(frozen=True)
class Release:
    """`verdict` is None if the message had been released before."""

    withheld: OutputRecord
    verdict: Verdict | None


@dataclass(frozen=True)
class Releaser:
    cluster: Cluster
    browser: Browser
    names: Names
    topics: TopicSettings
    reader: RecordReader
    match: MatchSettings
    index: IndexSettings
    stories: StorySettings

    def release(self, request: Request) -> Release:
        """Blocks while it reads the outputs and restores one shard. Raises `InputError` if it cannot be released."""
        changelogs = require_changelogs(self.cluster, self.names)
        self._require_releasable(current_checkpoint(changelogs[0], self.names))
        finder = WithheldFinder(self.browser, self.topics, self.reader)
        withheld, was_released = finder.find(request)
        receipts_read = self.browser.ranges([self.names.release_receipts])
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
        cluster, names = self.cluster, self.names

        # 1. Do all that takes long while the owner is still running.
        outputs, unique = self._outputs_for(record, document)
        guard = OverwriteGuard(cluster, self.browser, self.reader, unique, record)
        guard.check_history()
        inputs = cluster.describe(self.topics.inputs).values()
        receipts = TopicFinder(cluster, inputs).receipts(names.release_receipts)
        receipts_read = receipts_read or {(receipts.name, 0): range(0)}  # The topic may be new.
        checkpoint = self._require_releasable(current_checkpoint(changelog, names))
        template = with_stories(checkpoint, self.topics, self.stories)
        index = with_window(self.index, checkpoint.window)
        # Any partition may have a backlog, and saying so keeps this one message from expiring anything.
        arrival = Arrival([(record.topic, record.partition)], unread=partitions_of(inputs))
        # An owner that answers questions keeps stories' records. To any other, one record that expires does no harm.
        stories = dataclasses.replace(self.stories, keeps_records=True)
        with copy_of_shard(cluster, names, changelog.shard, template, self.match, index, stories) as copy:

            def commit(producer: TransactionalProducer) -> Verdict | None:
                # 2. With the owner fenced, nothing else can release this message or change its shard.
                if self._has_receipt(withheld, self.browser.ranges_after(receipts_read)):
                    return None
                copy.catch_up(fenced=True)
                self._require_releasable(copy.checkpoint)
                decision = copy.engine.decide(copy.engine.prepare([document], arrival=arrival), release=True)
                (verdict,) = decision.verdicts

                # 3. Deliver it, index it and write its receipt, all in one transaction.
                producer.begin()
                mark = "dedup-released", withheld.record.source
                outputs.send(producer, RoutedRecords([record], [document], [verdict]), extra_headers=[mark])
                copy.append(producer, decision)
                producer.send(receipts.name, b"", _receipt(withheld), 0)
                guard.check_latest(producer)
                producer.commit()
                return verdict

            return as_owner(cluster, names, changelog.shard, [unique, receipts, *copy.targets.values()], commit)

    def _has_receipt(self, withheld: OutputRecord, ranges: OffsetRanges) -> bool:
        return _receipt(withheld) in {message.key() for message in self.browser.scan(ranges)}

    def _outputs_for(self, record: KafkaRecord, document: Document) -> tuple[Outputs, Target]:
        """Returns the writer of the outputs, and the unique topic. Raises if that would refuse the record."""
        topics = dataclasses.replace(self.topics, payloads=True)
        found = find_targets(self.cluster, [*topics.outputs, self.names.changelog])
        if missing := set(topics.outputs) - found.keys():
            raise BrokerError(f"topic {min(missing)} does not exist; give the output topics that `run` has")
        # It goes to the unique topic whatever the others would take.
        unique, changelog = found[topics.unique_topic], found[self.names.changelog]
        layout = TopicLayout("", changelog.partitions, {}, dict.fromkeys(topics.outputs, unique), changelog, None)
        outputs = Outputs(topics, layout)
        readings: list[Reading] = [document]
        outputs.screen([record], readings)
        if isinstance(readings[0], Rejection):
            raise InputError(f"{unique.name} would refuse {record.source}: {readings[0].reason}")
        return outputs, unique

    def _require_releasable(self, checkpoint: Checkpoint | None) -> Checkpoint:
        app_id = self.names.app_id
        if checkpoint is None:
            raise never_ran(self.names)
        if checkpoint.format == "1":
            raise BrokerError(f"app {app_id} is still in format 1, whose processes this would stop; upgrade them first")
        if checkpoint.phase is Phase.WARMING_UP:
            raise BrokerError(f"app {app_id} is still warming up; use --app-id {checkpoint.replaces}")
        return checkpoint


def _receipt(withheld: OutputRecord) -> bytes:
    """Names the input record. The id tells it from one at the same offset of an input that was created anew."""
    return f"{withheld.dedup['source']}:{withheld.dedup['id']}".encode()
