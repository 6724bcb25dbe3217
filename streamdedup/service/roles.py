"""`--role`: what a process does. Each role checks its app, and names the tasks that then run, a thread each."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from streamdedup.api.shards import Shards
from streamdedup.engine.analysis import Analyzer
from streamdedup.engine.engine import Engine
from streamdedup.errors import StateError
from streamdedup.feeds.reader import RecordReader
from streamdedup.kafka.cluster import UNKNOWN_ID
from streamdedup.model import Document
from streamdedup.service.batch import BatchAllowance
from streamdedup.service.election import Election
from streamdedup.service.input.fields import require_same_fields
from streamdedup.service.input.sources import Source, SourceOpener
from streamdedup.service.progress import ProgressWatch, Subscription, input_subscription
from streamdedup.service.runtime import Runtime, run_upkeep
from streamdedup.service.shard import Shard, ShardContext
from streamdedup.service.sharded.handoff import shard_of
from streamdedup.service.sharded.worker import FingerprintWorker
from streamdedup.service.state.changelog import changelogs_of
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.state.replica import share_of
from streamdedup.service.story_topic import require_unshared

log = logging.getLogger(__name__)


Task = Callable[[], None]

# Kernels may have to be compiled, which must not wait for a takeover.
_WARM_UP = [Document(str(number), "The same few words, 同样的几个字。" * 9, "A title", number) for number in range(3)]
_NO_OWNER = "see whether any process is the owner, and what its log says"
_NO_WORKER = "see whether a --role fingerprint process is running, and what its log says"


@dataclass
class Role(ABC):
    """Made and started by the main thread. The API asks its questions of the indexes offered to `api_shards`."""

    runtime: Runtime
    reader: RecordReader
    api_shards: Shards

    def __post_init__(self) -> None:
        self.analyzer = Analyzer(self.runtime.config.match, self.runtime.config.stories)
        self.watch = ProgressWatch(self.runtime, self.subscriptions)

    def start(self) -> dict[str, Task]:
        """Blocks until the app's topics are there, and returns the tasks by name."""
        runtime = self.runtime
        runtime.problems.retry(self.check)
        layout = runtime.problems.retry(runtime.refresh_layout)
        log.info("app %s reads %s, as --role %s", runtime.names.app_id, ", ".join(layout.inputs), runtime.settings.role)
        tasks = self.tasks(Checkpoint.of_new_app(runtime.config, self.analyzer.identity, layout.shards))
        self.api_shards.set_topology(layout.shards, partial(shard_of, shards=layout.shards))
        if runtime.cluster.stores_offsets:
            tasks["the progress watch"] = self.watch.run
        return tasks

    def check(self) -> Checkpoint | None:
        """Raises if this process does not suit the app. Returns shard 0's last checkpoint, if there is one.

        It comes before any topic or state is made, so that a process that was started by mistake leaves nothing behind.
        """
        runtime = self.runtime
        cluster, names, is_sharded = runtime.cluster, runtime.names, runtime.settings.is_sharded
        cluster.connect()
        for group in self.groups():
            cluster.require_group(group)
        checkpoints = [found for each in changelogs_of(cluster, names) if (found := each.last_checkpoint())]
        last = checkpoints[0] if checkpoints else None
        if last:
            last.require_fits(names.app_id, Checkpoint(dict(self.analyzer.identity), last.shards, is_sharded))
        inputs_read = last.topics if last else {}
        if inputs_read and (new := [name for name in runtime.config.topics.inputs if name not in inputs_read]):
            log.warning(
                "app %s has run before, but never on %s; a separate feed needs an --app-id of its own",
                names.app_id,
                ", ".join(new),
            )
        require_same_fields(cluster, runtime.config, checkpoints)
        require_unshared(cluster, runtime.config, last)
        return last

    def groups(self) -> list[str]:
        """The consumer groups that it must have the right to use."""
        return [self.runtime.names.owners_group, self.runtime.names.input_group]

    @abstractmethod
    def subscriptions(self) -> list[Subscription]:
        """The parts of the feed whose progress it watches."""

    @abstractmethod
    def tasks(self, template: Checkpoint) -> dict[str, Task]:
        """`template` is the checkpoint of a new app with this process's settings."""


class FingerprintRole(Role):
    """Reads and fingerprints the input, and hands it to the shards. It keeps no index."""

    def subscriptions(self) -> list[Subscription]:
        return [input_subscription(self.runtime, "see the workers' logs", [None])]

    def tasks(self, template: Checkpoint) -> dict[str, Task]:
        self.analyzer.analyze(_WARM_UP)
        worker = FingerprintWorker(self.runtime, self.reader, self.analyzer, template)
        return {"the worker": worker.run, "the upkeep": partial(run_upkeep, self.runtime, [])}


class IndexRole(Role):
    """Keeps a replica of each shard, and owns those that it is elected for."""

    @abstractmethod
    def open_source(self, opener: SourceOpener) -> Source: ...

    @abstractmethod
    def directory(self, state: Path, shard: int) -> Path: ...

    def check(self) -> Checkpoint | None:
        if last := super().check():
            last.require_window(self.runtime.config.window_ms, self.runtime.settings.recover)
        return last

    def tasks(self, template: Checkpoint) -> dict[str, Task]:
        runtime, election = self.runtime, Election(self.runtime)
        if runtime.settings.state is None:
            log.info("with no --state, the index is temporary, and each start restores it from the changelog")
        allowance = BatchAllowance(runtime.settings.batch_size, runtime.limits, runtime.clock)
        context = ShardContext(runtime, election, self.watch, allowance, self.open_source, template)
        tasks: dict[str, Task] = {}
        shards = []
        with ExitStack() as undo:
            for number in range(template.shards):
                resources = undo.enter_context(ExitStack())
                shard = Shard(context, number, resources.enter_context(self._open_engine(number)))
                resources.enter_context(self.api_shards.offer(number, shard))
                shards.append(shard)
                tasks[f"shard {number}"] = partial(_run_then_close, shard.run, resources)
            shards[0].engine.decide(shards[0].engine.prepare(_WARM_UP))
            self.analyzer.method.warm_up_judge()  # Identical texts never reach the whole judge.
            undo.pop_all()
        tasks["the election"] = partial(election.run, lambda: all(shard.is_warm for shard in shards))
        tasks["the upkeep"] = partial(run_upkeep, runtime, [shard.trim for shard in shards])
        return tasks

    def _open_engine(self, shard: int) -> Engine:
        layout, config, state = self.runtime.layout, self.runtime.config, self.runtime.settings.state
        self.runtime.monitor.set_state("starting", shard)
        directory = self.directory(state, shard) if state else None
        open_as = partial(Engine, directory, config.match, share_of(config.index, layout.shards), config.stories)
        owner = {
            "command": "run",
            "cluster": layout.cluster_id,
            "app-id": self.runtime.names.app_id,
            "changelog": layout.changelog.id,
            "shard": str(shard),
        }
        try:
            return open_as(owner=owner)
        except StateError as refusal:
            try:  # The directory may date from before the brokers gave topics an id.
                return open_as(owner=owner | {"changelog": UNKNOWN_ID})
            except StateError:
                raise refusal from None


class AllRole(IndexRole):
    """The whole job, with one shard that reads the input itself."""

    def subscriptions(self) -> list[Subscription]:
        return [input_subscription(self.runtime, _NO_OWNER, [0])]

    def open_source(self, opener: SourceOpener) -> Source:
        return opener.open_inputs(self.reader)

    def directory(self, state: Path, shard: int) -> Path:
        return state


class DecideRole(IndexRole):
    """Decides what the workers hand over."""

    def groups(self) -> list[str]:
        return [*super().groups(), self.runtime.names.handoff_group]

    def subscriptions(self) -> list[Subscription]:
        names, shards = self.runtime.names, range(self.runtime.layout.shards)
        handoff = [Subscription(names.handoff_group, [(names.handoff, shard)], _NO_OWNER, [shard]) for shard in shards]
        return [input_subscription(self.runtime, _NO_WORKER, []), *handoff]

    def open_source(self, opener: SourceOpener) -> Source:
        return opener.open_handoff(self.analyzer, self.watch)

    def directory(self, state: Path, shard: int) -> Path:
        return state / f"shard-{shard}"


ROLES: dict[str, Callable[..., Role]] = {"all": AllRole, "fingerprint": FingerprintRole, "decide": DecideRole}


def _run_then_close(task: Task, resources: ExitStack) -> None:
    with resources:
        task()
