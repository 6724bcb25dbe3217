"""Deletes that a worker reads again, after its group was moved back.

A shard drops what it has seen. That is not enough for a delete, which has no scope and may go to another shard this
time: one that would repeat it, or one that is past it and would drop it though nobody has decided it.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from streamdedup.errors import BrokerError
from streamdedup.kafka.records import KafkaRecord, Positions, as_record
from streamdedup.service.browse import Browser
from streamdedup.service.runtime import Runtime
from streamdedup.service.sharded.key_order import Parcel
from streamdedup.service.state.checkpoint import Checkpoint, flattened, furthest, still_valid


class ReplayedDeletes:
    """Make it when the shards have decided all that they were handed. Its methods block, and raise `BrokerError`."""

    def __init__(self, runtime: Runtime, topic_ids: Mapping[str, str]) -> None:
        def reached(checkpoints: list[Checkpoint]) -> Positions:
            return flattened(still_valid(furthest(checkpoints, topic_ids), topic_ids))

        self._runtime, checkpoints = runtime, runtime.last_checkpoints()
        self._seen_by_shard, self._seen = [reached([each]) for each in checkpoints], reached(checkpoints)
        self._in_doubt: Positions = {}  # Before these, a record may have been lost with the handoff topic.
        if any(each.at_handoff_loss for each in checkpoints):
            self._in_doubt = reached(
                [replace(each, topics=each.at_handoff_loss or each.topics) for each in checkpoints]
            )

    def undecided(self, parcels: list[Parcel]) -> list[Parcel]:
        """Leaves out the deletes that were decided, and gives each one that was lost the shards that would take it."""
        replayed = [each.record for each in parcels if each.is_keyed_delete and _is_before(each.record, self._seen)]
        doubtful = [record for record in replayed if _is_before(record, self._in_doubt) and self._shards_before(record)]
        lost = self._not_in_output(doubtful) if doubtful else set()
        decided = {record.source for record in replayed} - lost
        return [
            each._replace(shards=self._shards_before(each.record)) if each.record.source in lost else each
            for each in parcels
            if each.record.source not in decided
        ]

    def _shards_before(self, record: KafkaRecord) -> int:
        """Returns a bit for each shard that has not come past the record."""
        return sum(1 << shard for shard, seen in enumerate(self._seen_by_shard) if not _is_before(record, seen))

    def _not_in_output(self, deletes: Sequence[KafkaRecord]) -> set[str]:
        """Returns their sources. Compaction may have put a later record of the key in a delete's place."""
        missing: dict[tuple[bytes | None, str, int], list[KafkaRecord]] = {}
        for record in deletes:
            missing.setdefault((record.key, record.topic, record.partition), []).append(record)
        # An output is no older than its input, unless that is stamped in the future.
        times, runtime = [record.timestamp or 0 for record in deletes], self._runtime
        since = datetime.fromtimestamp(min(times) / 1000, UTC) if max(times) <= runtime.clock.now_ms() else None
        browser = Browser(runtime.cluster, lambda *_: runtime.check_running())
        for output in browser.outputs([runtime.config.topics.unique_topic], since):
            origin = output.origin
            if origin and output.dedup["verdict"] != "dead-letter":
                line = output.record.key, origin.topic, origin.partition
                if later := [record for record in missing.pop(line, ()) if record.offset > origin.offset]:
                    missing[line] = later
            if not missing:
                break
        lost = [record for records in missing.values() for record in records]
        if lost and "resend-deletes" not in runtime.config.service.recover:
            self._require_no_newer_value(lost, browser)
        return {record.source for record in lost}

    def _require_no_newer_value(self, deletes: Sequence[KafkaRecord], browser: Browser) -> None:
        """A delete that retention took from the output looks lost. Sent again, it would erase its key's later value."""
        unique = self._runtime.config.topics.unique_topic
        if not any(held.start for held in browser.ranges([unique]).values()):
            return
        earliest = {(each.key, each.topic, each.partition): each for each in reversed(deletes)}
        starts = {(each.topic, each.partition): each.offset for each in sorted(deletes, key=lambda each: -each.offset)}
        for record in map(as_record, browser.scan({each: range(starts[each], self._seen[each]) for each in starts})):
            delete = earliest.get((record.key, record.topic, record.partition))
            if delete and record.offset > delete.offset and record.quirk != "tombstone":
                raise BrokerError(
                    f"topic {unique} may no longer reach back to the delete at {delete.source}, and its key has a "
                    "later value; if the workers' group was moved back only to the undecided records, start once "
                    "with --recover resend-deletes, and otherwise move it less far back"
                )


def _is_before(record: KafkaRecord, positions: Positions) -> bool:
    return record.offset < positions.get((record.topic, record.partition), 0)
