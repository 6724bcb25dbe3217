"""`--replaces`: a new app indexes in silence behind an old one, and takes over at its positions once it stops.

The checkpoint's `Phase` says how far that has come, so it survives any restart.
"""

import logging
import time
from collections.abc import Callable

from msgspec.structs import replace

from streamdedup.errors import SettingsError
from streamdedup.kafka.records import Positions
from streamdedup.service.batch import Batch, RoutedRecords
from streamdedup.service.names import Names
from streamdedup.service.predecessor import Predecessor, checkpoints_of, still_valid
from streamdedup.service.runtime import Runtime
from streamdedup.service.state.checkpoint import Checkpoint, Phase, flattened, furthest
from streamdedup.service.topics import TopicLayout

log = logging.getLogger(__name__)

_FRESH_SECONDS = 10  # Reaching positions that the predecessor had longer ago than this is not catching up.


class Succession:
    """One owner's dealings with its app's predecessor, from its own thread. Does nothing for an app that has none."""

    def __init__(self, runtime: Runtime, layout: TopicLayout) -> None:
        self._runtime = runtime
        self._input_ids = {name: topic.id for name, topic in layout.inputs.items()}
        self._warm_up: _WarmUp | None = None

    def begin(self, checkpoint: Checkpoint) -> Checkpoint:
        """Notes `--replaces` in a new app's checkpoint, so that leaving the option out later changes nothing."""
        runtime = self._runtime
        old, app_id = runtime.settings.replaces, runtime.names.app_id
        if old is not None and old != checkpoint.replaces:
            require_new(checkpoint, old, app_id)
            checkpoints_of(runtime.cluster, Names(old), app_id)
            checkpoint = replace(checkpoint, replaces=old)
        if checkpoint.replaces and checkpoint.phase is Phase.WARMING_UP:
            predecessor = Predecessor(runtime, Names(checkpoint.replaces), self._input_ids)
            self._warm_up = _WarmUp(runtime, predecessor, self._input_ids)
            log.info("warming up in silence behind app %s", checkpoint.replaces)
        return checkpoint

    def no_later_than_predecessor(self, fresh: Positions) -> Positions:
        """Moves a new app's first positions back, so that no record falls between the two apps."""
        if self._warm_up is None or not fresh:
            return fresh
        written = self._warm_up.predecessor.positions()
        topics_read = {topic for topic, _ in written}
        return {
            (topic, number): min(offset, written.get((topic, number), 0)) if topic in topics_read else offset
            for (topic, number), offset in fresh.items()
        }

    def admit(self, batch: Batch, checkpoint: Checkpoint, check_running: Callable[[], None]) -> Checkpoint:
        """Returns the checkpoint to commit the batch under. While warming up, it may block until the batch may go."""
        if checkpoint.phase is Phase.WARMING_UP:
            assert self._warm_up
            return self._warm_up.admit(batch, checkpoint, check_running)
        if checkpoint.phase is Phase.CATCHING_UP:
            final = flattened(checkpoint.silent_until or {})
            if _has_reached(checkpoint.positions, final):
                return replace(checkpoint, silent_until={})
        return checkpoint

    def ours_to_write(self, routed: RoutedRecords, checkpoint: Checkpoint) -> RoutedRecords:
        """Leaves out the records whose output is the predecessor's."""
        if checkpoint.phase is Phase.INDEPENDENT:
            return routed
        if checkpoint.phase is Phase.WARMING_UP:
            return RoutedRecords()
        final = flattened(still_valid(checkpoint.silent_until or {}, self._input_ids))
        rows = enumerate(routed.records)
        return routed.only([at for at, each in rows if each.offset >= final.get((each.topic, each.partition), 0)])


class _WarmUp:
    """Keeps this app from overtaking its predecessor. Once the two are level and that one has stopped, retires it."""

    def __init__(self, runtime: Runtime, predecessor: Predecessor, input_ids: dict[str, str]) -> None:
        self._runtime, self.predecessor, self._input_ids = runtime, predecessor, input_ids
        self._written: Positions = {}  # How far the predecessor had come when last asked.
        self._fresh_until = 0.0
        self._is_level = False  # Whether this app has ever caught up with it. Only then may it be retired.

    def admit(self, batch: Batch, checkpoint: Checkpoint, check_running: Callable[[], None]) -> Checkpoint:
        """Blocks until the predecessor has written all of the batch, or has been retired."""
        needed = {(record.topic, record.partition): record.offset + 1 for record in batch.records}
        while True:
            if not self._is_level and time.monotonic() < self._fresh_until:
                self._is_level = _has_reached(self._our_positions(batch, checkpoint), self._written)
            is_stale = not self._is_level and time.monotonic() > self._fresh_until
            if is_stale or not _has_reached(self._written, needed):
                self._written, self._fresh_until = self.predecessor.positions(), time.monotonic() + _FRESH_SECONDS
            is_written = _has_reached(self._written, needed)
            if not is_written:  # The batch goes past the predecessor, so this app has caught up.
                self._is_level = True
            if self._is_level and self.predecessor.has_stopped():
                return replace(checkpoint, silent_until=self.predecessor.retire())
            if is_written:
                return checkpoint
            self._runtime.cluster.stop.wait(self._runtime.limits.retry_pause)
            check_running()

    def _our_positions(self, batch: Batch, checkpoint: Checkpoint) -> Positions:
        """Returns how far this app has come with the batch.

        A shard sees only its part of the input, so when it is idle it asks how far the others have come.
        """
        ours = checkpoint.moved(batch.progress.positions, self._runtime.layout.topic_ids)
        if checkpoint.sharded and not batch.records:
            return flattened(furthest([ours, *self._runtime.last_checkpoints()], self._input_ids))
        return ours.positions


def require_new(checkpoint: Checkpoint | None, old: str, app_id: str) -> None:
    """Raises `SettingsError` unless the app has never run.

    `checkpoint` is that of the app which is to replace `old`.
    """
    if (checkpoint and checkpoint.topics) or old == app_id:
        raise SettingsError(f"app {app_id} cannot replace {old}: --replaces needs an --app-id that never ran")


def _has_reached(positions: Positions, goal: Positions) -> bool:
    return all(positions.get(partition, 0) >= offset for partition, offset in goal.items())
