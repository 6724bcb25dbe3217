"""Sends dead letters back to the input, each at most once however often it is asked to."""

import itertools
import time
from collections.abc import Collection, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.topics import Target, find_targets
from streamdedup.kafka.transaction import Transactions
from streamdedup.model import RawRecord
from streamdedup.ops.browse import Browser, Output, as_output, locate, raw_record
from streamdedup.service.names import Names
from streamdedup.service.settings import TopicSettings

# A receipt's key names a dead letter that has been sent. Compaction keeps every key for good.
RECEIPTS_CONFIG = {"cleanup.policy": "compact"}
_LETTERS_A_TRANSACTION = 200


@dataclass(frozen=True)
class Choice:
    """Which dead letters are meant. An empty collection allows any."""

    codes: Collection[str] = ()
    ids: Collection[str] = ()
    since: datetime | None = None

    def allows(self, letter: Output) -> bool:
        has_code = not self.codes or letter.facts.get("code") in self.codes
        return has_code and (not self.ids or letter.facts["id"] in self.ids or letter.facts["source"] in self.ids)


class Redriver:
    """Deals only with dead letters that came from the inputs named in `topics`: apps may share a dead-letter topic."""

    def __init__(self, cluster: Cluster, browser: Browser, topics: TopicSettings) -> None:
        self._cluster, self._browser, self._topics = cluster, browser, topics
        self._receipts = Names(cluster.settings.app_id).redrive_receipts
        self._found = cluster.describe([*topics.inputs, topics.dead_letter_topic])
        for name in {*topics.inputs, topics.dead_letter_topic} - self._found.keys():
            raise BrokerError(f"topic {name} does not exist; correct --input or --dead-letter-topic")

    def waiting(self, choice: Choice) -> Generator[Output, None, None]:
        """The chosen dead letters that have not been sent back, as of the first one taken."""
        browser = self._browser
        sent = {message.key() for message in browser.scan(browser.spans([self._receipts]))}
        for letter in map(as_output, browser.scan(browser.spans([self._topics.dead_letter_topic], choice.since))):
            place = locate(letter.facts["source"])
            is_ours = place and place[0][0] in self._topics.inputs and letter.facts["verdict"] == "dead-letter"
            if is_ours and choice.allows(letter) and self._receipt(letter) not in sent:
                yield letter

    def send(self, choice: Choice) -> Iterator[tuple[Output, bool]]:
        """Each chosen letter once its transaction has committed, with False if its record is lost and so was not sent.

        A record goes back to its own partition with its key, value, own headers and, if still accepted, timestamp.
        """
        cluster = self._cluster
        if not cluster.describe([self._receipts]):
            cluster.create(self._receipts, 1, None, RECEIPTS_CONFIG)
        targets = find_targets(cluster, [self._receipts, *self._topics.inputs])
        (config,) = cluster.configs([self._topics.dead_letter_topic]).values()
        keeps_times = config.get("message.timestamp.type") != "LogAppendTime"
        # Fencing comes before the receipts are read, so that an interrupted command's last transaction is settled.
        with (
            Transactions(cluster, Names(cluster.settings.app_id).redrive_transaction, targets.values()) as transactions,
            closing(self.waiting(choice)) as letters,
        ):
            while chosen := list(itertools.islice(letters, _LETTERS_A_TRANSACTION)):
                records = [self._record(letter, keeps_times) for letter in chosen]
                transactions.begin()
                for letter, record in zip(chosen, records, strict=True):
                    if record:
                        self._send_back(transactions, targets, letter, record)
                transactions.commit()
                yield from ((letter, record is not None) for letter, record in zip(chosen, records, strict=True))

    def _send_back(
        self, transactions: Transactions, targets: Mapping[str, Target], letter: Output, record: RawRecord
    ) -> None:
        topic, number, _ = letter.facts["source"].split(":")
        partition = int(number) % targets[topic].partitions  # It may have been created anew, narrower.
        earliest, latest = targets[topic].accepted_times(int(time.time() * 1000))
        timestamp = record.timestamp if record.timestamp and earliest <= record.timestamp <= latest else 0  # 0 is now.
        transactions.send(topic, record.value, record.key, partition, timestamp, list(record.headers))
        transactions.send(self._receipts, b"", self._receipt(letter), 0)

    def _record(self, letter: Output, keeps_times: bool) -> RawRecord | None:
        if letter.has_payload:
            return letter.record
        message = self._browser.fetch(letter.facts["source"], self._topics.inputs)
        if message is None or message.value() is None:
            return None
        # In an input that was created anew, another record lies at that offset.
        record, stamped = raw_record(message), int(letter.facts.get("timestamp") or letter.record.timestamp or 0)
        is_same = record.timestamp in (None, stamped) if keeps_times else (record.timestamp or 0) <= stamped
        return record if is_same else None

    def _receipt(self, letter: Output) -> bytes:
        return f"{self._found[self._topics.dead_letter_topic].id}:{letter.record.source}".encode()
