"""Which input partitions hold a shard's clock back."""

from streamdedup.service.progress import Snapshot
from streamdedup.service.sharded.backlog import UnreadInputs

A, B, HANDOFF = ("news", 0), ("news", 1), ("handoff", 0)


class Shard:
    def __init__(self):
        self.snapshot = None
        self.inputs = UnreadInputs([A, B], HANDOFF, lambda: self.snapshot, patience=5)

    def unread(self, second, ends, handed, seen):
        """`ends` and `seen` have A, B and the handoff partition; `handed` has the workers' offsets in A and B."""
        partitions = A, B, HANDOFF
        self.snapshot = Snapshot(
            second, dict(zip((A, B), handed, strict=True)), dict(zip(partitions, ends, strict=True))
        )
        return self.inputs.update(dict(zip(partitions, seen, strict=True)))


def test_every_partition_is_unread_until_the_workers_progress_is_known():
    assert Shard().inputs.update({}) == {A, B}


def test_a_partition_is_unread_until_its_records_have_come_through_the_handoff_topic():
    shard = Shard()

    assert shard.unread(0, ends=(100, 100, 90), handed=(100, 0), seen=(100, 0, 90)) == {B}
    assert shard.unread(60, ends=(100, 100, 90), handed=(100, 0), seen=(100, 0, 90)) == {B}
    assert shard.unread(61, ends=(100, 100, 150), handed=(100, 100), seen=(100, 40, 120)) == {B}
    assert shard.unread(62, ends=(100, 100, 150), handed=(100, 100), seen=(100, 70, 150)) == set()


def test_a_quiet_partition_holds_nothing():
    assert Shard().unread(0, ends=(100, 50, 0), handed=(100, 50), seen=(100, 0, 0)) == set()


def test_a_partition_that_is_busy_with_other_shards_holds_nothing_unless_its_worker_stands_still():
    shard = Shard()
    for second in range(1, 30):
        unread = shard.unread(second, ends=(0, second * 10, 0), handed=(0, second * 10 - 5), seen=(0, 0, 0))
        assert unread == set() or second < 3

    assert shard.unread(40, ends=(0, 400, 0), handed=(0, 285), seen=(0, 0, 0)) == {B}
