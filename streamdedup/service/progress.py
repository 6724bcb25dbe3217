"""Watches the whole app's progress from outside its loops: the groups' offsets beside the topics' ends."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaException

from streamdedup.kafka.cluster import partitions_of
from streamdedup.kafka.failures import as_broker_error
from streamdedup.kafka.records import Partition, Positions
from streamdedup.service.input.positions import committed_offsets
from streamdedup.service.runtime import Runtime
from streamdedup.service.topics import TopicLayout


class Snapshot(NamedTuple):
    """`taken_at` is a monotonic time. All that `offsets` covers of the inputs lies before the internal topics' ends."""

    taken_at: float
    offsets: Positions
    ends: Positions


class Subscription(NamedTuple):
    """Partitions that one `group` works through together. `hint` says what to look at when they stand still.

    Their lag is reported as that of each of the `shards`, among which None stands for a worker.
    """

    group: str
    partitions: Sequence[Partition]
    hint: str
    shards: Sequence[int | None]


def input_subscription(runtime: Runtime, hint: str, shards: Sequence[int | None]) -> Subscription:
    return Subscription(runtime.names.input_group, partitions_of(runtime.layout.inputs.values()), hint, shards)


class ProgressWatch:
    """Only the thread in `run` writes, by replacing the list of snapshots. Any thread may read.

    It measures the lag, and notices when nobody is moving the feed. A loop that keeps failing could do neither.
    """

    def __init__(self, runtime: Runtime, subscriptions: Callable[[], list[Subscription]]) -> None:
        self._runtime, self._subscriptions = runtime, subscriptions
        self._snapshots: list[Snapshot] = []  # Those of the last few seconds, oldest first.
        self._standing_since: dict[str, tuple[float, Positions]] = {}
        self._first_positions: Positions = {}

    @property
    def latest(self) -> Snapshot | None:
        snapshots = self._snapshots
        return snapshots[-1] if snapshots else None

    def recent_ends(self) -> Positions | None:
        """The topics' ends as they were a few seconds ago, or None if Kafka has not answered since."""
        oldest = self._runtime.clock.monotonic() - self._runtime.limits.stale_index
        return next((snapshot.ends for snapshot in self._snapshots if snapshot.taken_at >= oldest), None)

    def has_kept_up(self, partitions: Collection[Partition]) -> bool:
        """Whether the partitions' groups have passed their recent ends."""
        ends, latest = self.recent_ends(), self.latest
        if ends is None or latest is None:
            return False
        return all(latest.offsets.get(each, 0) >= ends.get(each, 0) for each in partitions)

    def run(self) -> None:
        """Watches until the process stops."""
        self._runtime.problems.retry(self._watch)

    def _watch(self) -> None:
        runtime = self._runtime
        with ExitStack() as stack:
            stack.callback(self._report_lag, None)
            consumers = {}
            for group in {subscription.group for subscription in self._subscriptions()}:
                consumers[group] = stack.enter_context(closing(runtime.cluster.clients.offset_reader(group)))
            while True:
                runtime.check_running()
                subscriptions = self._subscriptions()
                snapshot = self._take_snapshot(runtime.layout, subscriptions, consumers)
                oldest = snapshot.taken_at - runtime.limits.stale_index
                self._snapshots = [*(each for each in self._snapshots if each.taken_at >= oldest), snapshot]
                runtime.problems.clear()
                self._report_lag(snapshot)
                for subscription in subscriptions:
                    self._report_if_stalled(subscription, snapshot)
                runtime.cluster.stop.wait(runtime.limits.progress_check)

    def _report_lag(self, snapshot: Snapshot | None) -> None:
        """With no snapshot, the lag is unknown."""
        for subscription in self._subscriptions():
            lag = None
            if snapshot:
                ends, offsets = snapshot.ends, snapshot.offsets
                lag = sum(max(ends.get(each, 0) - offsets.get(each, 0), 0) for each in subscription.partitions)
            for shard in subscription.shards:
                self._runtime.monitor.set_lag(lag, shard)

    def _take_snapshot(
        self, layout: TopicLayout, subscriptions: list[Subscription], consumers: dict[str, Consumer]
    ) -> Snapshot:
        cluster, taken_at = self._runtime.cluster, self._runtime.clock.monotonic()
        partitions = [partition for subscription in subscriptions for partition in subscription.partitions]
        inputs = [(topic, number) for topic, number in partitions if topic in layout.inputs]
        ends = cluster.ends(inputs, stable=True)

        offsets: Positions = {}
        for group, consumer in consumers.items():
            wanted = [
                partition
                for subscription in subscriptions
                if subscription.group == group
                for partition in subscription.partitions
            ]
            offsets |= self._committed(consumer, group, wanted)
        if layout.handoff and not offsets.keys() >= set(inputs):
            offsets = self._where_workers_begin() | offsets

        changelog = [(layout.changelog.name, shard) for shard in range(layout.shards)]
        ends |= cluster.ends([*(set(partitions) - set(inputs)), *changelog])
        return Snapshot(taken_at, offsets, ends)

    def _committed(self, consumer: Consumer, group: str, partitions: list[Partition]) -> Positions:
        consumer.poll(0)  # Or its log and its errors would pile up.
        try:
            found = committed_offsets(consumer, group, partitions, self._runtime.cluster.timeouts.connect)
        except KafkaException as error:
            raise as_broker_error(error, f"read the offsets of group {group}") from None
        return {(each.topic, each.partition): each.offset for each in found}

    def _where_workers_begin(self) -> Positions:
        """For partitions in which no worker has committed yet."""
        if not self._first_positions and (checkpoint := self._runtime.changelog(0).last_checkpoint()):
            self._first_positions = checkpoint.positions
        return self._first_positions

    def _report_if_stalled(self, subscription: Subscription, snapshot: Snapshot) -> None:
        problems, limit = self._runtime.problems, self._runtime.limits.stalled_feed
        source = f"group {subscription.group} from {subscription.partitions[0]}"
        offsets = {partition: snapshot.offsets.get(partition, 0) for partition in subscription.partitions}
        waiting = [partition for partition, offset in offsets.items() if offset < snapshot.ends[partition]]
        since, earlier_offsets = self._standing_since.get(source, (0.0, {}))
        if not waiting or offsets != earlier_offsets:
            self._standing_since[source] = snapshot.taken_at, offsets
            problems.clear(source)
        elif snapshot.taken_at > since + limit:
            topic, number = waiting[0]
            problems.report(
                f"the feed is not moving: {topic}:{number} has records, and group {subscription.group} has "
                f"committed none for over {limit:.0f} s; {subscription.hint}",
                source,
            )
