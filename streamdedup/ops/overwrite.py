"""Keeps `release` from putting an old value over a newer one, or over a tombstone, in a compacted topic."""

import time

from streamdedup.errors import InputError
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.rejections import DELETED
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.records import KafkaRecord, as_record
from streamdedup.kafka.topics import Target
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.model import Rejection
from streamdedup.service.browse import Browser, OffsetRanges, OutputRecord, as_output

_DEFAULT_TOMBSTONE_MS = 86_400_000


class OverwriteGuard:
    """Raises `InputError` if `record` must not go to the `unique` topic now. Does nothing unless that is compacted."""

    def __init__(
        self, cluster: Cluster, browser: Browser, reader: RecordReader, unique: Target, record: KafkaRecord
    ) -> None:
        self._cluster, self._browser, self._reader = cluster, browser, reader
        self._unique, self._record = unique, record
        self._checked: OffsetRanges = {}

    def check_history(self) -> None:
        """Reads the whole topic, so call it before the owner is fenced."""
        if not self._unique.needs_keys:
            return
        self._checked = self._browser.ranges([self._unique.name])
        if not self._check_outputs(self._checked):
            self._check_input()

    def check_latest(self, producer: TransactionalProducer) -> None:
        """Checks what was written since `check_history`.

        Call it with the record sent and not yet committed. Whatever is written from then on lies after it. Other shards
        are not fenced, so this also counts records whose transaction is still open.
        """
        if self._unique.needs_keys:
            producer.flush()
            self._check_outputs(self._browser.ranges_after(self._checked), uncommitted=True)

    def _check_outputs(self, ranges: OffsetRanges, uncommitted: bool = False) -> bool:
        """Says whether the topic has any record with the key."""
        has_key = False
        for message in self._browser.scan(ranges, uncommitted):
            if message.key() == self._record.key:
                has_key, output = True, as_output(message)
                if self._is_newer(output):
                    newer = "a tombstone" if message.value() is None else "a newer value"
                    raise self._refusal(f"has {newer} for its key, at {output.record.source}")
        return has_key

    def _is_newer(self, output: OutputRecord) -> bool:
        """Says whether `output` came after the record to be released.

        Within an input partition the offsets tell. Otherwise only the timestamps can, and a tie counts as newer.
        """
        record, origin = self._record, output.origin
        if origin and (origin.topic, origin.partition) == (record.topic, record.partition):
            return origin.offset > record.offset
        return (output.input_timestamp or 0) >= (record.timestamp or 0)

    def _check_input(self) -> None:
        """Looks in the input for a later delete.

        Compaction removes a tombstone in the end, and leaves no sign of the key. The input may still show it.
        """
        record, partition = self._record, (self._record.topic, self._record.partition)
        offsets = self._browser.ranges([record.topic]).get(partition, range(0))
        is_there = False
        for message in self._browser.scan({partition: range(max(offsets.start, record.offset), offsets.stop)}):
            if message.key() != record.key:
                continue
            later = as_record(message)
            if later.offset == record.offset:
                is_there = True
            elif self._is_delete(later):
                raise self._refusal(f"its key was deleted at {later.source}")
        name = self._unique.name
        tombstone_ms = int(self._cluster.configs([name])[name].get("delete.retention.ms", _DEFAULT_TOMBSTONE_MS))
        if not is_there and (record.timestamp or 0) < time.time() * 1000 - tombstone_ms:
            raise self._refusal("may have had a tombstone for its key, which the input is too short to rule out")

    def _is_delete(self, record: KafkaRecord) -> bool:
        if record.quirk == "tombstone":
            return True
        (reading,) = self._reader.read([record])
        return isinstance(reading, Rejection) and reading.code == DELETED

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{self._record.source} was not released: {self._unique.name} is compacted, and {cause}")
