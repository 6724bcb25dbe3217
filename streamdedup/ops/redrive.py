"""`redrive`: sends dead letters back to the input, each at most once however often it is asked to."""

import itertools
import time
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import UNKNOWN_ID, Cluster
from streamdedup.kafka.records import KafkaRecord
from streamdedup.kafka.topics import Target, find_targets
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.service.browse import Browser, OutputRecord
from streamdedup.service.settings import Names, TopicSettings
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
    """Deals only with dead letters that came from the inputs named in `topics`: apps may share a dead-letter topic.

    A receipt, in a compacted topic that keeps every key for good, marks each letter that has been sent.
    """

    def __init__(
        self, cluster: Cluster, browser: Browser, names: Names, topics: TopicSettings, selection: Selection
    ) -> None:
        self._cluster, self._browser, self._names = cluster, browser, names
        self._topics, self._selection = topics, selection
        self._found = cluster.describe([*topics.inputs, topics.dead_letter_topic])
        if missing := {*topics.inputs, topics.dead_letter_topic} - self._found.keys():
            raise BrokerError(f"topic {min(missing)} does not exist; correct --input or --dead-letter-topic")
        # Both are known once `waiting` or `send` has run to its end.
        self.unmatched_ids = set(selection.ids)
        self.sent_before = 0

    def waiting(self) -> Generator[OutputRecord, None, None]:
        """Yields the selected dead letters that have no receipt."""
        browser = self._browser
        receipts = {message.key(): message.value() for message in browser.scan(browser.ranges([self._receipts]))}
        for letter in browser.outputs([self._topics.dead_letter_topic], self._selection.since):
            is_ours = letter.origin is not None and letter.origin.topic in self._topics.inputs
            if not (is_ours and letter.dedup["verdict"] == "dead-letter" and self._selection.allows(letter)):
                continue
            self.unmatched_ids -= {letter.dedup["id"], letter.dedup["source"]}
            if self._was_sent(letter, receipts):
                self.sent_before += 1
            else:
                yield letter

    def send(self) -> Iterator[tuple[OutputRecord, bool]]:
        """Yields each waiting letter once its transaction has committed, and False if its value is lost.

        A record goes back to its own partition with its key, value, own headers and, if still accepted, timestamp.
        """
        cluster, inputs = self._cluster, self._topics.inputs
        targets = find_targets(cluster, inputs)
        finder = TopicFinder(cluster, [self._found[name] for name in inputs])
        targets[self._receipts] = finder.receipts(self._receipts)
        # Fencing comes before the receipts are read, so that an interrupted command's last transaction is settled.
        with (
            TransactionalProducer(cluster, self._names.redrive_transaction, targets.values()) as producer,
            closing(self.waiting()) as waiting,
        ):
            while letters := list(itertools.islice(waiting, _LETTERS_A_TRANSACTION)):
                records = [self._browser.input_of(letter, inputs) for letter in letters]
                producer.begin()
                for letter, record in zip(letters, records, strict=True):
                    if record:
                        self._send_back(producer, targets[record.topic], letter, record)
                producer.commit()
                yield from ((letter, record is not None) for letter, record in zip(letters, records, strict=True))

    @property
    def _receipts(self) -> str:
        return self._names.redrive_receipts

    def _send_back(
        self, producer: TransactionalProducer, target: Target, letter: OutputRecord, record: KafkaRecord
    ) -> None:
        partition = record.partition % target.partitions  # The input may have been created anew, narrower.
        earliest, latest = target.accepted_times(int(time.time() * 1000))
        timestamp = record.timestamp if record.timestamp and earliest <= record.timestamp <= latest else 0  # 0 is now.
        producer.send(target.name, record.value, record.key, partition, timestamp, list(record.headers))
        topic_id = self._found[self._topics.dead_letter_topic].id
        producer.send(self._receipts, _receipt_value(letter), _receipt_key(topic_id, letter), 0)

    def _was_sent(self, letter: OutputRecord, receipts: Mapping[bytes | None, bytes | None]) -> bool:
        topic_id = self._found[self._topics.dead_letter_topic].id
        if topic_id != UNKNOWN_ID and _receipt_key(topic_id, letter) in receipts:
            return True
        # While the cluster keeps no topic ids, only the value tells a letter from one at the same offset of an earlier
        # topic. The first release left it empty.
        return receipts.get(_receipt_key(UNKNOWN_ID, letter)) in (b"", _receipt_value(letter))


def _receipt_key(topic_id: str, letter: OutputRecord) -> bytes:
    return f"{topic_id}:{letter.record.source}".encode()


def _receipt_value(letter: OutputRecord) -> bytes:
    return f"{letter.dedup['source']}:{letter.record.timestamp}".encode()
