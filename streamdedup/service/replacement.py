"""`--replaces`: a new app indexes without output behind an old one, and takes over at its positions once it stops.

The checkpoint's `Phase` says how far that has come, so it survives any restart.
"""

import dataclasses
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import ExitStack
from itertools import compress

from msgspec.structs import replace

from streamdedup.decisions.corrections import Correction, Lesson, lessons_in
from streamdedup.engine.forgetting import Trace, erased_among, erased_in
from streamdedup.errors import BrokerError, SettingsError
from streamdedup.index.changes import Changes
from streamdedup.kafka.clients import in_background
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError
from streamdedup.kafka.records import KafkaRecord, Positions
from streamdedup.kafka.topics import find_targets
from streamdedup.model import Document
from streamdedup.service.batch import Batch, RoutedRecords
from streamdedup.service.browse import Browser
from streamdedup.service.corrections.desk import CORRECTION, decode_correction, encode
from streamdedup.service.corrections.queue import first_unapplied
from streamdedup.service.progress import ProgressWatch
from streamdedup.service.runtime import Runtime
from streamdedup.service.settings import Names
from streamdedup.service.sharded.handoff import shard_of
from streamdedup.service.state.changelog import CHANGES, CHECKPOINT, Changelog, changelogs_of
from streamdedup.service.state.checkpoint import Checkpoint, Phase, TopicPositions, flattened, furthest, still_valid
from streamdedup.service.state.replica import Replica
from streamdedup.service.state.writer import ShardWriter
from streamdedup.service.topics import TopicLayout

log = logging.getLogger(__name__)


_FRESH_SECONDS = 10  # Reaching positions that the predecessor had longer ago than this is not catching up.


_POLL_SECONDS = 0.05
_INHERITANCE_SECONDS = 2  # Between two reads of the predecessor's changelogs.
_LOOKS_AFTER_A_CLEAN_STOP = 5  # A standby needs a moment to rejoin the group.


class Replacement:
    """Keeps an owner in step with the app that it replaces, if there is one. For the owner's thread."""

    def __init__(
        self, runtime: Runtime, layout: TopicLayout, replica: Replica, writer: ShardWriter, watch: ProgressWatch
    ) -> None:
        self._runtime, self._layout, self._replica, self._writer = runtime, layout, replica, writer
        self._watch = watch
        self._inheritance: _Inheritance | None = None
        self._erased: set[str] = set()  # The sources of forgotten messages, which the input may still hold.
        self._input_ids = {name: topic.id for name, topic in layout.inputs.items()}
        self._warm_up: _WarmUp | None = None
        self._handed_over: Positions | None = None  # The handoff's end, once the workers have passed the predecessor.

    def begin(self, checkpoint: Checkpoint) -> Checkpoint:
        """Notes `--replaces` in a new app's checkpoint, so that leaving the option out later changes nothing."""
        runtime = self._runtime
        old, app_id = runtime.settings.replaces, runtime.names.app_id
        if old is not None and old != checkpoint.replaces:
            require_new(checkpoint, old, app_id)
            its_own = checkpoints_of(runtime.cluster, Names(old), app_id)[0]
            checkpoint = replace(checkpoint, replaces=old, ancestors=its_own.earlier_apps)
        if checkpoint.replaces and checkpoint.phase is Phase.WARMING_UP:
            predecessor = Predecessor(runtime, Names(checkpoint.replaces), self._input_ids)
            self._warm_up = _WarmUp(runtime, predecessor, self._input_ids)
            self._inheritance = _Inheritance(changelogs_of(runtime.cluster, Names(checkpoint.replaces)))
            log.info("warming up in silence behind app %s", checkpoint.replaces)
        if checkpoint.phase is not Phase.INDEPENDENT:
            self._erased = erased_in(self._replica.engine.index.store)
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
            final_positions = self._warm_up.admit(batch, checkpoint, check_running)
            if final_positions is None:
                return self._inherit_erasures(checkpoint, check_running)
            checkpoint = self._inherit_erasures(self._inherit_corrections(checkpoint), check_running)
            return replace(checkpoint, silent_until=final_positions, inherited=final_positions)
        if checkpoint.phase is Phase.CATCHING_UP:
            if _has_reached(checkpoint.positions, flattened(checkpoint.silent_until or {})):
                return replace(checkpoint, silent_until={})
            # It stays silent about earlier records, since the workers may yet be moved back or an input added again.
            if not checkpoint.has_caught_up and self._has_caught_up(checkpoint):
                return replace(checkpoint, has_caught_up=True)
        return checkpoint

    def without_forgotten(self, batch: Batch, checkpoint: Checkpoint) -> Batch:
        """Leaves out the messages that the predecessor has routed and then forgotten."""
        if checkpoint.phase is Phase.INDEPENDENT or self._erased.isdisjoint(each.source for each in batch.records):
            return batch
        ours, engine = self._is_ours(checkpoint), self._replica.engine
        is_kept = [each.source not in self._erased or ours(each) for each in batch.records]
        rest = Batch(batch.progress, list(compress(batch.records, is_kept)), list(compress(batch.readings, is_kept)))
        if batch.prepared is None or not (documents := rest.documents()):
            return rest
        are_documents_kept = compress(is_kept, [isinstance(each, Document) for each in batch.readings])
        analysis = engine.analyzer.join(list(compress(batch.prepared.analysis.split(), are_documents_kept)))
        return dataclasses.replace(rest, prepared=engine.prepare(documents, analysis, rest.arrival()))

    def ours_to_write(self, routed: RoutedRecords, checkpoint: Checkpoint) -> RoutedRecords:
        """Leaves out the records whose output is the predecessor's."""
        if checkpoint.phase is Phase.INDEPENDENT:
            return routed
        is_ours = self._is_ours(checkpoint)
        return routed.only([at for at, record in enumerate(routed.records) if is_ours(record)])

    def close(self) -> None:
        if self._inheritance:
            self._inheritance.close()

    def _is_ours(self, checkpoint: Checkpoint) -> Callable[[KafkaRecord], bool]:
        if checkpoint.phase is Phase.WARMING_UP:
            return lambda _: False
        final = self._final_positions(checkpoint)
        return lambda record: record.offset >= final.get((record.topic, record.partition), 0)

    def _final_positions(self, checkpoint: Checkpoint) -> Positions:
        return flattened(still_valid(checkpoint.silent_until or {}, self._input_ids))

    def _has_caught_up(self, checkpoint: Checkpoint) -> bool:
        """Says whether this shard has indexed all of its records that the predecessor routed.

        A shard may never get a record of some input partition. So it waits until the workers are past the final
        positions, and then until it has decided all that they had handed over by that time.
        """
        positions, snapshot = checkpoint.positions, self._watch.latest
        behind = {each: end for each, end in self._final_positions(checkpoint).items() if positions.get(each, 0) < end}
        if not (behind and checkpoint.sharded):
            return not behind
        if self._handed_over is None and snapshot and _has_reached(snapshot.offsets, behind):
            handoff = self._runtime.names.handoff, self._replica.changelog.shard
            self._handed_over = {handoff: snapshot.ends[handoff]}
        return self._handed_over is not None and _has_reached(positions, self._handed_over)

    def _inherit_erasures(self, checkpoint: Checkpoint, check_running: Callable[[], None]) -> Checkpoint:
        """Forgets what the predecessor has, whether or not this shard has come to it yet."""
        assert self._inheritance
        if not (sources := self._inheritance.wait_for_erased(check_running) - self._erased):
            return checkpoint
        engine = self._replica.engine
        self._writer.commit(checkpoint, engine.forget([*engine.trace(sources), *(Trace("", each) for each in sources)]))
        self._erased |= sources
        assert self._replica.checkpoint
        return self._replica.checkpoint

    def _inherit_corrections(self, checkpoint: Checkpoint) -> Checkpoint:
        """Commits this shard's part of the retired app's corrections: those that it applied, and any still waiting."""
        assert self._inheritance and self._warm_up
        shard, shards, topic = self._replica.changelog.shard, self._layout.shards, self._layout.corrections
        lessons = [each for each in self._inheritance.finish() if shard_of(each.scope, shards) == shard]
        waiting = self._warm_up.predecessor.waiting_corrections() if topic else []
        with self._writer.transaction(checkpoint, self._replica.engine.adopt(lessons)) as producer:
            for correction in waiting:
                if topic and shard_of(correction.scope, shards) == shard:
                    producer.send(topic.name, encode(correction), CORRECTION, shard)
        assert self._replica.checkpoint
        return self._replica.checkpoint


class _Inheritance:
    """Follows the predecessor's changelogs in a thread of its own, for its corrections and what it has forgotten.

    `erased` has the sources of the latter, and is replaced whole. It is None until all has been read once.
    """

    def __init__(self, changelogs: list[Changelog]) -> None:
        self.erased: frozenset[str] | None = None
        self._is_final, self._is_closed = threading.Event(), False
        self._lessons = in_background(lambda: lessons_in(self._transactions(changelogs)))

    def wait_for_erased(self, check_running: Callable[[], None]) -> frozenset[str]:
        """Raises what reading has raised."""
        while self.erased is None or self._lessons.done():
            check_running()
            if wait([self._lessons], _POLL_SECONDS).done:
                self._lessons.result()
                break
        return self.erased or frozenset()

    def finish(self) -> list[Lesson]:
        """Call it once the predecessor is retired. Returns its corrections, or raises what reading them raised."""
        self._is_final.set()
        return self._lessons.result()

    def close(self) -> None:
        self._is_closed = True
        self._is_final.set()

    def _transactions(self, changelogs: list[Changelog]) -> Iterator[Changes]:
        positions, erased, is_last_round = dict.fromkeys(changelogs, 0), set[str](), False
        while not is_last_round:
            is_last_round = self._is_final.wait(0 if self.erased is None else _INHERITANCE_SECONDS)
            for changelog in changelogs:
                start, values = max(positions[changelog], changelog.start()), []
                for entry in changelog.read(start, changelog.end(stable=True)):
                    if self._is_closed:
                        return
                    if entry.kind == CHANGES:
                        values.append(entry.value)
                    elif entry.kind == CHECKPOINT:
                        if values:
                            yield (changes := Changes.decode(values))
                            erased |= erased_among(changes.writes)
                        positions[changelog], values = entry.offset + 1, []
            if self.erased is None or len(erased) > len(self.erased):
                self.erased = frozenset(erased)


class _WarmUp:
    """Keeps this app from overtaking its predecessor. Once the two are level and that one has stopped, retires it."""

    def __init__(self, runtime: Runtime, predecessor: "Predecessor", input_ids: dict[str, str]) -> None:
        self._runtime, self.predecessor, self._input_ids = runtime, predecessor, input_ids
        self._written: Positions = {}  # How far the predecessor had come when last asked.
        self._fresh_until = 0.0
        self._is_level = False  # Whether this app has ever caught up with it. Only then may it be retired.

    def admit(
        self, batch: Batch, checkpoint: Checkpoint, check_running: Callable[[], None]
    ) -> dict[str, TopicPositions] | None:
        """Blocks until the predecessor has written the batch. If it is retired first, returns its final positions."""
        needed = {(record.topic, record.partition): record.offset + 1 for record in batch.records}
        while True:
            if not self._is_level and self._runtime.clock.monotonic() < self._fresh_until:
                self._is_level = _has_reached(self._our_positions(batch, checkpoint), self._written)
            is_stale = not self._is_level and self._runtime.clock.monotonic() > self._fresh_until
            if is_stale or not _has_reached(self._written, needed):
                self._written, self._fresh_until = (
                    self.predecessor.positions(),
                    self._runtime.clock.monotonic() + _FRESH_SECONDS,
                )
            is_written = _has_reached(self._written, needed)
            if not is_written:  # The batch goes past the predecessor, so this app has caught up.
                self._is_level = True
            if self._is_level and self.predecessor.has_stopped():
                return self.predecessor.retire()
            if is_written:
                return None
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


class Predecessor:
    """The app that is being replaced. Every method asks the cluster. `input_ids` are the ids of our input topics."""

    def __init__(self, runtime: Runtime, names: Names, input_ids: Mapping[str, str]) -> None:
        self._runtime, self._cluster, self._names, self._input_ids = runtime, runtime.cluster, names, input_ids
        self._groups = {names.owners_group, names.input_group}
        for group in self._groups:  # Without the right to describe them, they would look empty.
            self._cluster.require_group(group)
        self._next_look = 0.0
        self._empty_looks = 0
        self._has_asked_for_a_stop = False

    def positions(self) -> Positions:
        """How far it has written the output."""
        return flattened(self._written(self._checkpoints()))

    def has_stopped(self) -> bool:
        """Says whether it is safe to take it for stopped. Asks the cluster once in each `retry_pause` at most.

        Its groups are also empty while a lone owner restarts, or waits out a failure. So unless it said that it was
        stopping, they must stay empty for long.
        """
        if self._runtime.clock.monotonic() < self._next_look:
            return False
        self._next_look = self._runtime.clock.monotonic() + self._runtime.limits.retry_pause
        if self._cluster.active_groups(self._groups):
            if not self._has_asked_for_a_stop:
                log.info("level with app %s; stop it, and this app takes over", self._names.app_id)
            self._empty_looks, self._has_asked_for_a_stop = 0, True
            return False

        self._empty_looks += 1
        patience = self._runtime.limits.vanished_predecessor
        if self._empty_looks < _LOOKS_AFTER_A_CLEAN_STOP:
            return False
        if all(each.stopped or each.successor for each in self._checkpoints()):
            return True
        if self._empty_looks == _LOOKS_AFTER_A_CLEAN_STOP:
            log.info("app %s is not running; taking over if it stays away for %.0f s", self._names.app_id, patience)
        return self._empty_looks * self._runtime.limits.retry_pause >= patience

    def retire(self) -> dict[str, TopicPositions]:
        """Fences it, leaves it a checkpoint that refuses to be started from, and returns its final positions."""
        checkpoints = self._checkpoints()
        if not all(checkpoint.successor for checkpoint in checkpoints):
            self._require_drained(checkpoints)
            checkpoints = self._fence_and_mark(len(checkpoints))
        log.info("took over from app %s", self._names.app_id)
        return self._written(checkpoints)

    def waiting_corrections(self) -> list[Correction]:
        """Returns those that were submitted to it, and that it never applied."""
        browser, checkpoints = Browser(self._cluster), self._checkpoints()
        unread = {}
        for topic in self._cluster.describe([self._names.corrections]).values():
            for (_, shard), held in browser.ranges([topic.name]).items():
                first = first_unapplied(checkpoints[shard].corrections, topic.id, shard, held)
                unread[topic.name, shard] = range(first, held.stop)
        requests = (message.value() or b"" for message in browser.scan(unread) if message.key() == CORRECTION)
        return [correction for correction in map(decode_correction, requests) if correction]

    def _fence_and_mark(self, shards: int) -> list[Checkpoint]:
        cluster, names = self._cluster, self._names
        targets = find_targets(cluster, [names.changelog]).values()
        with ExitStack() as stack:
            changelogs = [Changelog(cluster, names, shard) for shard in range(shards)]
            writers = [stack.enter_context(ShardWriter(cluster, changelog, targets)) for changelog in changelogs]
            checkpoints = self._checkpoints(fenced=True)
            self._require_drained(checkpoints)
            for writer, checkpoint in zip(writers, checkpoints, strict=True):
                writer.commit(replace(checkpoint, successor=self._runtime.names.app_id))
        return checkpoints

    def _require_drained(self, checkpoints: list[Checkpoint]) -> None:
        """Raises `RetriableError` until its shards have decided all that they were handed."""
        handoff = self._names.handoff
        partitions = [(handoff, shard) for shard, checkpoint in enumerate(checkpoints) if checkpoint.sharded]
        for (_, shard), end in self._cluster.ends(partitions).items():
            if checkpoints[shard].positions.get((handoff, shard), 0) < end:
                raise RetriableError(
                    f"app {self._names.app_id} has undecided records; run its --role decide until it has no lag"
                )

    def _checkpoints(self, fenced: bool = False) -> list[Checkpoint]:
        return checkpoints_of(self._cluster, self._names, self._runtime.names.app_id, fenced)

    def _written(self, checkpoints: list[Checkpoint]) -> dict[str, TopicPositions]:
        """How far the output is written: by that app, or by one that it replaced and has not yet passed."""
        inherited = [replace(each, topics=each.silent_until) for each in checkpoints if each.silent_until]
        return still_valid(furthest([*checkpoints, *inherited], self._input_ids), self._input_ids)


def checkpoints_of(cluster: Cluster, old: Names, app_id: str, fenced: bool = False) -> list[Checkpoint]:
    """Returns the last checkpoint of each shard of app `old`. Raises `BrokerError` if `app_id` may not replace it."""
    changelogs = changelogs_of(cluster, old)
    checkpoints = [found for changelog in changelogs if (found := changelog.last_checkpoint(fenced))]
    if not checkpoints or len(checkpoints) < len(changelogs):
        raise BrokerError(f"app {old.app_id} has never run on this cluster, so there is nothing to replace")
    if others := [each.successor for each in checkpoints if each.successor not in (None, app_id)]:
        raise BrokerError(f"app {old.app_id} was already replaced by {others[0]}; replace that one instead")
    if all(each.phase is Phase.WARMING_UP for each in checkpoints):
        earlier = checkpoints[0].replaces
        raise BrokerError(f"app {old.app_id} is itself still warming up behind {earlier}; replace that one instead")
    return checkpoints
