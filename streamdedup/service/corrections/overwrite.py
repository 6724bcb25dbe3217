"""Tells whether a record that is sent late, out of its place in the feed, would undo what came after it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.rejections import DELETED
from streamdedup.kafka.records import KafkaRecord, Partition, as_record
from streamdedup.model import Rejection
from streamdedup.service.browse import Browser, OutputRecord

_READ_AT_ONCE = 500


class OverwriteGuard:
    """Finds those of some input `records` whose key has since been deleted, or has been given a newer value.

    A newer value counts only if `keys_are_unique`, as in a compacted topic. Elsewhere a key may just name a source.
    `superseded` says why each must not be sent, by its source. For one thread at a time; its methods block.
    """

    def __init__(
        self, browser: Browser, reader: RecordReader, records: Iterable[KafkaRecord], keys_are_unique: bool
    ) -> None:
        self._browser, self._reader, self._keys_are_unique = browser, reader, keys_are_unique
        self._by_key: defaultdict[bytes | None, list[KafkaRecord]] = defaultdict(list)
        self._checked_to: dict[Partition, int] = {}
        self.superseded: dict[str, str] = {}
        for record in sorted(records, key=lambda each: each.offset):
            if record.key is not None:
                self._by_key[record.key].append(record)
                self._checked_to.setdefault((record.topic, record.partition), record.offset + 1)

    def check_input(self) -> None:
        """Reads each record's input partition from that record, or from where the last call ended, to its end."""
        if not self._checked_to:
            return
        held = self._browser.ranges({topic for topic, _ in self._checked_to})
        unread = {
            partition: range(max(start, held[partition].start), held[partition].stop)
            for partition, start in self._checked_to.items()
            if partition in held
        }
        messages = (message for message in self._browser.scan(unread) if message.key() in self._by_key)
        while later := [as_record(message) for message in islice(messages, _READ_AT_ONCE)]:
            for record, is_delete in zip(later, self._are_deletes(later), strict=True):
                for earlier in self._by_key[record.key]:
                    if (
                        _is_in_same_partition(earlier, record.topic, record.partition)
                        and earlier.offset < record.offset
                    ):
                        self._note(earlier, record.source, is_delete)
        self._checked_to |= {partition: max(each.start, each.stop) for partition, each in unread.items()}

    def check_output(self, output: OutputRecord) -> None:
        """Takes a record of the unique topic, which also shows other partitions, and what the input no longer has.

        Within an input partition the offsets tell which is newer. Otherwise the timestamps do, and a tie is newer.
        """
        origin = output.origin
        is_delete = output.record.quirk == "tombstone" or (origin is not None and "fingerprint" not in output.dedup)
        for record in self._by_key.get(output.record.key, ()):
            if origin and _is_in_same_partition(record, origin.topic, origin.partition):
                is_newer = origin.offset > record.offset
            else:
                is_newer = (output.input_timestamp or 0) >= (record.timestamp or 0)
            if is_newer and output.dedup["verdict"] in ("unique", ""):
                self._note(record, output.record.source, is_delete)

    def _note(self, record: KafkaRecord, place: str, is_delete: bool) -> None:
        if is_delete:
            self.superseded.setdefault(record.source, f"its key was deleted at {place}")
        elif self._keys_are_unique:
            self.superseded.setdefault(record.source, f"its key has a newer value at {place}")

    def _are_deletes(self, records: Sequence[KafkaRecord]) -> list[bool]:
        """A change event can delete its row without being a tombstone, and only reading it shows that."""
        suspects = [] if self._keys_are_unique else [each for each in records if _may_be_change_event(each.value)]
        readings = zip(suspects, self._reader.read(suspects) if suspects else [], strict=True)
        deletes = {record.source for record, each in readings if isinstance(each, Rejection) and each.code == DELETED}
        return [record.quirk == "tombstone" or record.source in deletes for record in records]


def _is_in_same_partition(record: KafkaRecord, topic: str, partition: int) -> bool:
    return record.topic == topic and record.partition == partition


def _may_be_change_event(value: bytes) -> bool:
    """Spares the reading of pages, and of plain JSON that has neither an `op` field nor the word "delete"."""
    return value[:1] not in (b"", b"{", b"<") or b'"op"' in value or b"delete" in value.lower()
