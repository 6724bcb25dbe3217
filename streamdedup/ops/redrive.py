"""`redrive`: sends dead letters back to the input, each at most once however often it is asked to.

None is sent over what came after it: a delete of its key or, in a compacted topic, a newer value.
"""

import itertools
import time
from collections.abc import Collection, Generator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime

from confluent_kafka import KafkaError, Message
from msgspec.structs import replace

from streamdedup.errors import BrokerError
from streamdedup.feeds.reader import RecordReader
from streamdedup.kafka.cluster import UNKNOWN_ID, Cluster
from streamdedup.kafka.failures import RefusedError, RetriableError
from streamdedup.kafka.records import KafkaRecord, Partition, as_record
from streamdedup.kafka.topics import Target, find_targets, is_any_compacted
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.ops.stand_in import TRANSACTION_TIMEOUT, retried
from streamdedup.service.browse import Browser, OffsetRanges, OutputRecord, Place
from streamdedup.service.config import AppConfig
from streamdedup.service.corrections.overwrite import OverwriteGuard
from streamdedup.service.settings import Names
from streamdedup.service.state.changelog import changelogs_of
from streamdedup.service.state.checkpoint import Checkpoint, Phase
from streamdedup.service.topics import TopicFinder

_LETTERS_A_TRANSACTION = 200


@dataclass(frozen=True)
class Selection:
    """Which dead letters are meant. `ids` may also be places in the input. An empty collection allows any."""

    codes: Collection[str] = ()
    ids: Collection[str] = ()
    since: datetime | None = None

    def allows(self, letter: OutputRecord) -> bool:
        has_code = not self.codes or letter.dedup.get("code") in self.codes
        has_id = not self.ids or letter.dedup["id"] in self.ids or letter.dedup["source"] in self.ids
        return has_code and has_id


class Redriver:
    """Deals only with dead letters that came from the inputs named in `config`: apps may share a dead-letter topic.

    A receipt, in a compacted topic that keeps every key for good, marks each letter that has been sent. Those of the
    apps that this one has replaced count too.
    """

    def __init__(self, cluster: Cluster, browser: Browser, config: AppConfig, selection: Selection) -> None:
        self._cluster, self._browser, self._config, self._names = cluster, browser, config, config.names
        self._topics, self._selection, topics = config.topics, selection, config.topics
        self._found = cluster.describe([*topics.inputs, topics.dead_letter_topic])
        if missing := {*topics.inputs, topics.dead_letter_topic} - self._found.keys():
            raise BrokerError(f"topic {min(missing)} does not exist; correct --input or --dead-letter-topic")
        # These are known once `waiting` or `send` has run to its end.
        self.unmatched_ids = set(selection.ids)
        self.sent_before = 0
        # What `send` has done, also if it failed. The last two go by source, and `superseded` says why.
        self.sent = 0
        self.lost: set[str] = set()
        self.superseded: dict[str, str] = {}

    def waiting(self) -> Generator[OutputRecord, None, None]:
        """Yields the selected dead letters that have no receipt."""
        self.sent_before = 0
        last = self._last_checkpoint()
        receipts = self._receipts_of(last.earlier_apps if last else []) | self._receipts_of([self._names.app_id])
        for letter in self._browser.outputs([self._topics.dead_letter_topic], self._selection.since):
            is_ours = letter.origin is not None and letter.origin.topic in self._topics.inputs
            if not (is_ours and letter.dedup["verdict"] == "dead-letter" and self._selection.allows(letter)):
                continue
            self.unmatched_ids -= {letter.dedup["id"], letter.dedup["source"]}
            if self._was_sent(letter, receipts):
                self.sent_before += 1
            else:
                yield letter

    def send(self) -> None:
        """Sends each waiting letter back, unless its value is lost or it is superseded.

        A record goes to its own partition with its key, value, own headers and, if still accepted, timestamp.
        """
        self._require_in_charge()
        targets = find_targets(self._cluster, self._topics.inputs)
        finder = TopicFinder(self._cluster, [self._found[name] for name in self._topics.inputs])
        targets[self._names.redrive_receipts] = finder.receipts(self._names.redrive_receipts)
        with RecordReader(self._config.feed) as reader:
            retried(lambda: self._send(targets, reader))

    def _last_checkpoint(self) -> Checkpoint | None:
        return next((each.last_checkpoint() for each in changelogs_of(self._cluster, self._names)), None)

    def _require_in_charge(self) -> None:
        """An app never reads its successor's receipts, so only one of the two may send at a time."""
        last, app_id = self._last_checkpoint(), self._names.app_id
        if last is None:
            return
        last.require_not_replaced(app_id)
        if last.phase is Phase.WARMING_UP and last.earlier_apps:
            raise BrokerError(f"app {app_id} has not yet taken over; give the --app-id of the one that it replaces")

    def _receipts_of(self, app_ids: list[str]) -> dict[bytes | None, bytes | None]:
        held = self._browser.ranges([Names(app_id).redrive_receipts for app_id in app_ids])
        return {message.key(): message.value() for message in self._browser.scan(held)}

    def _send(self, targets: Mapping[str, Target], reader: RecordReader) -> None:
        browser, inputs, name = self._browser, self._topics.inputs, self._names.redrive_transaction
        # Fencing comes before the receipts are read, so that an interrupted command's last transaction is settled.
        with TransactionalProducer(self._cluster, name, targets.values(), TRANSACTION_TIMEOUT) as producer:
            keyed = [_without_value(letter) for letter in self.waiting() if letter.record.key is not None]
            topics = (*self._topics.inputs, self._topics.unique_topic)
            keys_are_unique = bool(keyed) and is_any_compacted(self._cluster, topics)
            guard = self._checked(keyed, reader, keys_are_unique)
            guarded = {record.source for record in keyed}
            with closing(self.waiting()) as waiting:
                letters = (each for each in waiting if each.record.key is None or each.dedup["source"] in guarded)
                while some := list(itertools.islice(letters, _LETTERS_A_TRANSACTION)):
                    records = [browser.input_of(letter, inputs) for letter in some]
                    checked = browser.ranges(inputs) if keyed else {}
                    guard.check_input()
                    producer.begin()
                    ours: dict[Partition, set[int]] = {}
                    sent = []
                    for letter, record in zip(some, records, strict=True):
                        source = letter.dedup["source"]
                        if source in guard.superseded:
                            self.superseded[source] = guard.superseded[source]
                        elif record:
                            self._send_back(producer, targets[record.topic], letter, record, ours)
                            sent.append(record)
                        else:
                            self.lost.add(source)
                    if keys := {record.key for record in sent} - {None}:
                        producer.flush()
                        self._require_not_overtaken(keys, checked, ours, keys_are_unique)
                    producer.commit()
                    self.sent += len(sent)

    def _checked(self, records: list[KafkaRecord], reader: RecordReader, keys_are_unique: bool) -> OverwriteGuard:
        """Returns a guard that has seen the input and the unique topic."""
        guard = OverwriteGuard(self._browser, reader, records, keys_are_unique)
        guard.check_input()
        if not records:
            return guard
        with suppress(RefusedError):  # The input shows all that is newer, for as long as it has the record.
            for output in self._browser.outputs([self._topics.unique_topic]):
                guard.check_output(output)
        if keys_are_unique:
            places = {Place(record.topic, record.partition, record.offset) for record in records}
            in_input = {as_record(message).source for message in self._browser.pick(places)}
            for record in (each for each in records if each.source not in in_input):
                guard.superseded.setdefault(
                    record.source, "the input no longer has it, so its key may have been deleted"
                )
        return guard

    def _require_not_overtaken(
        self,
        keys: Collection[bytes | None],
        checked: OffsetRanges,
        ours: Mapping[Partition, set[int]],
        are_unique: bool,
    ) -> None:
        """Reads what others wrote between the guard's last look and our own records, committed or not."""
        between = {each: range(checked[each].stop, max(offsets)) for each, offsets in ours.items() if each in checked}
        for record in map(as_record, self._browser.scan(between, uncommitted=True)):
            is_ours = record.offset in ours[record.topic, record.partition]
            if not is_ours and record.key in keys and (are_unique or record.quirk == "tombstone"):
                raise RetriableError(f"the key of a dead letter is being written again, at {record.source}")

    def _send_back(
        self,
        producer: TransactionalProducer,
        target: Target,
        letter: OutputRecord,
        record: KafkaRecord,
        ours: dict[Partition, set[int]],
    ) -> None:
        """Notes in `ours` where the record was written, once the producer is flushed."""

        def note(_: KafkaError | None, message: Message) -> None:
            ours.setdefault((target.name, partition), set()).add(message.offset() or 0)

        partition = record.partition % target.partitions  # The input may have been created anew, narrower.
        earliest, latest = target.accepted_times(int(time.time() * 1000))
        timestamp = record.timestamp if record.timestamp and earliest <= record.timestamp <= latest else 0  # 0 is now.
        producer.send(target.name, record.value, record.key, partition, timestamp, list(record.headers), note)
        topic_id = self._found[self._topics.dead_letter_topic].id
        producer.send(self._names.redrive_receipts, _receipt_value(letter), _receipt_key(topic_id, letter), 0)

    def _was_sent(self, letter: OutputRecord, receipts: Mapping[bytes | None, bytes | None]) -> bool:
        topic_id = self._found[self._topics.dead_letter_topic].id
        if topic_id != UNKNOWN_ID and _receipt_key(topic_id, letter) in receipts:
            return True
        # While the cluster keeps no topic ids, only the value tells a letter from one at the same offset of an earlier
        # topic. An old receipt has none.
        return receipts.get(_receipt_key(UNKNOWN_ID, letter)) in (b"", _receipt_value(letter))


def _without_value(letter: OutputRecord) -> KafkaRecord:
    """Returns a dead letter's key, with its place and time in the input."""
    assert letter.origin, "only letters from the inputs are waiting"
    topic, partition, offset = letter.origin
    place = {"topic": topic, "partition": partition, "offset": offset, "source": letter.dedup["source"]}
    return replace(letter.record, value=b"", headers=(), timestamp=letter.input_timestamp, **place)


def _receipt_key(topic_id: str, letter: OutputRecord) -> bytes:
    return f"{topic_id}:{letter.record.source}".encode()


def _receipt_value(letter: OutputRecord) -> bytes:
    return f"{letter.dedup['source']}:{letter.record.timestamp}".encode()
