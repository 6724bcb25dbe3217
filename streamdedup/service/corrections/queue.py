"""An owner's end of the corrections topic: it applies each correction once, between two batches of the feed."""

import dataclasses
import logging
import threading
from concurrent.futures import Future, wait
from contextlib import closing

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from msgspec.structs import replace

from streamdedup.decisions.corrections import Corrected
from streamdedup.engine.engine import Decision, Engine
from streamdedup.errors import BrokerError
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.records.registry import RegistryUnavailableError
from streamdedup.kafka.clients import in_background
from streamdedup.kafka.cluster import same_topic
from streamdedup.kafka.failures import RetriableError, StoppedError, as_broker_error, broker_error
from streamdedup.kafka.fetching import StallDetector
from streamdedup.kafka.records import KafkaRecord, as_record
from streamdedup.kafka.topics import Target
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.model import Document
from streamdedup.service.batch import RoutedRecords
from streamdedup.service.browse import Browser
from streamdedup.service.corrections.desk import DUPLICATE_AT, OUTCOME, Outcome, decode_correction, encode
from streamdedup.service.corrections.preparation import Group, Preparation, later_version
from streamdedup.service.outputs import Outputs
from streamdedup.service.runtime import Runtime
from streamdedup.service.state.checkpoint import Checkpoint, TopicPositions, flattened
from streamdedup.service.state.writer import ShardWriter

log = logging.getLogger(__name__)

_MOST_AT_ONCE = 200
_POLL_SECONDS = 0.1
_RETRY_SECONDS = 10
_CLOSE_SECONDS = 2


def first_unapplied(saved: TopicPositions | None, topic_id: str, shard: int, held: range) -> int:
    """Returns where to go on among a partition's `held` offsets. A position in an earlier topic counts for nothing."""
    if saved and same_topic(saved.id, topic_id) and saved.offsets[shard] <= held.stop:
        return max(held.start, saved.offsets[shard])
    return held.start


class CorrectionQueue:
    """For the owner's thread. Another, which it starts itself, reads the `topic` and prepares what it finds.

    The checkpoint holds the position in the topic, so a correction commits once with all that it does.
    """

    def __init__(self, runtime: Runtime, engine: Engine, shard: int, topic: Target | None, outputs: Outputs) -> None:
        self._runtime, self._engine, self._shard, self._topic = runtime, engine, shard, topic
        self._outputs = outputs.with_payloads()
        self._next: Future[tuple[list[KafkaRecord], Group]] | None = None
        self._reader = RecordReader(dataclasses.replace(runtime.config.feed, workers=1))
        self._is_closed = threading.Event()

    def apply_ready(self, writer: ShardWriter, checkpoint: Checkpoint) -> Decision | None:
        """Commits the next group of corrections if it is ready, and returns its decision. It does not wait for one."""
        topic = self._topic
        if topic is None or not checkpoint.takes_corrections:
            return None
        if self._next is None:
            self._next = in_background(lambda: self._wait_for_group(topic, checkpoint))
        if not self._next.done():
            return None
        (requests, group), self._next = self._next.result(), None
        decision, corrected = self._decide(group)
        moved = replace(checkpoint, corrections=TopicPositions(topic.id, {self._shard: requests[-1].offset + 1}))
        with writer.transaction(moved, decision) as producer:
            sent = []
            for request in requests:
                outcome = Outcome(request.offset, problem="it is not a correction in JSON")
                if each := corrected.get(request.offset):
                    record = self._deliver(producer, each, group, request)
                    story = (each.entry and each.entry.verdict.story) or ""
                    outcome = Outcome(
                        request.offset, each.changed, bool(record), each.problem, each.correction.source, story
                    )
                    sent += [record] if record else []
                producer.send(topic.name, encode(outcome), OUTCOME, self._shard)
                if outcome.problem:
                    log.warning("the correction at %s is refused: %s", request.source, outcome.problem)
            if any(record.key is not None for record in sent):
                # What reaches the input after this last look is written after these records, by whichever shard.
                producer.flush()
                group.guard.check_input()
                if any(record.source in group.guard.superseded for record in sent):
                    raise RetriableError("the key of a corrected message was written again at the last moment")
        return decision

    def close(self) -> None:
        self._is_closed.set()
        if self._next:
            self._next.add_done_callback(lambda _: self._reader.close())
            wait([self._next], _CLOSE_SECONDS)  # It may be reading the engine, which is about to be closed.
        else:
            self._reader.close()

    def _deliver(
        self, producer: TransactionalProducer, corrected: Corrected, group: Group, request: KafkaRecord
    ) -> KafkaRecord | None:
        """Sends the message to the unique topic and returns its record, if the correction calls for that."""
        correction, entry = corrected.correction, corrected.entry
        record = group.records.get(correction)
        if not (record and entry and (corrected.deliver or (corrected.changed and correction in group.inherited))):
            return None
        routed = RoutedRecords([record], [Document(correction.id, "", scope=correction.scope)], [entry.verdict])
        self._outputs.send(
            producer, routed, [("dedup-released", dict(request.headers).get(DUPLICATE_AT) or request.source)]
        )
        return record

    def _decide(self, group: Group) -> tuple[Decision, dict[int, Corrected]]:
        """Leaves out the corrections that are refused, and any that cannot deliver its record."""
        while True:
            accepted = {offset: each for offset, each in group.corrections.items() if each not in group.refused}
            decision = self._engine.correct(list(accepted.values()), group.documents)
            refused = {each.correction: why for each in decision.corrected if (why := self._obstacle(each, group))}
            if not refused:
                break
            group.refused |= refused
        applied = dict(zip(accepted, decision.corrected, strict=True))
        corrected = {
            offset: applied.get(offset) or Corrected(each, problem=group.refused[each])
            for offset, each in group.corrections.items()
        }
        return decision, corrected

    def _obstacle(self, corrected: Corrected, group: Group) -> str | None:
        """The feed has moved on while the group was being prepared, so a newer version may have gone out."""
        if not corrected.deliver:
            return None
        if corrected.correction not in group.records:
            return "its record was not looked for; submit it again"
        record = group.records[corrected.correction]
        problem = record and later_version(self._engine, record, corrected)
        return f"delivering it would undo what came after it: {problem}" if problem else None

    def _wait_for_group(self, topic: Target, checkpoint: Checkpoint) -> tuple[list[KafkaRecord], Group]:
        """Returns the topic's next requests, and the group of those that are corrections.

        It waits out its own failures, which must not hold up the feed.
        """
        runtime, inherited = self._runtime, flattened(checkpoint.inherited)
        browser = Browser(runtime.cluster, lambda *_: self._check_open())
        preparation = Preparation(runtime, self._engine, self._outputs, browser, inherited)
        while True:
            try:
                requests = self._wait_for_requests(topic, checkpoint.corrections)
                asked = {each.offset: correction for each in requests if (correction := decode_correction(each.value))}
                return requests, preparation.prepare(asked, self._reader)
            except (KafkaException, BrokerError, RegistryUnavailableError) as error:
                problem = error if isinstance(error, RegistryUnavailableError) else as_broker_error(error)
                log.warning("cannot take corrections: %s; retrying", runtime.cluster.clients.mask(str(problem)))
                self._is_closed.wait(_RETRY_SECONDS)
                self._check_open()

    def _wait_for_requests(self, topic: Target, saved: TopicPositions | None) -> list[KafkaRecord]:
        """Blocks until there is a record past the `saved` position that is not one of our own outcomes."""
        cluster, partition = self._runtime.cluster, (topic.name, self._shard)
        held = range(cluster.starts([partition])[partition], cluster.ends([partition])[partition])
        position = first_unapplied(saved, topic.id, self._shard, held)
        stalls, requests = StallDetector(cluster), list[KafkaRecord]()
        with closing(cluster.clients.consumer(self._runtime.names.owners_group)) as consumer:
            consumer.list_topics(topic.name, timeout=cluster.timeouts.request)
            consumer.assign([TopicPartition(*partition, position)])
            while not requests:
                self._check_open()
                messages = consumer.consume(_MOST_AT_ONCE, _POLL_SECONDS)
                if not messages:
                    stalls.drained({partition: position})
                for message in messages:
                    error = message.error()
                    if error and error.code() != KafkaError._PARTITION_EOF:
                        raise broker_error(error, f"read {topic.name}")
                    position = (message.offset() or 0) + (error is None)
                    if error is None and message.key() != OUTCOME:
                        requests.append(as_record(message))
        return requests

    def _check_open(self) -> None:
        if self._is_closed.is_set():
            raise StoppedError
