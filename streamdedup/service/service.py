"""A running process: its shards or its worker, the election and the upkeep, each in a thread."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial

from streamdedup.engine.analysis import Analyzer
from streamdedup.engine.engine import Engine
from streamdedup.errors import BrokerError, SettingsError
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import StoppedError
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document
from streamdedup.monitor.monitor import Monitor
from streamdedup.service.election import Election
from streamdedup.service.names import AppSettings
from streamdedup.service.runtime import Runtime
from streamdedup.service.settings import ServiceSettings, TopicSettings, require_topology
from streamdedup.service.shard import Shard
from streamdedup.service.state.changelog import Changelog
from streamdedup.service.state.checkpoint import Checkpoint, stored_window
from streamdedup.service.state.replica import share_of
from streamdedup.service.worker import Worker

log = logging.getLogger(__name__)

# A thread that an outage keeps waiting longer than this is left behind. That is a crash, which is always safe.
_GRACE_SECONDS = 15
_LOOK_SECONDS = 1.0
_LOOKS_AT_A_STUCK_LOOP = 15  # After the whole process has been frozen, its loops need a moment to beat again.
_WARM_UP = [Document(str(number), "The same few words, 同样的几个字。" * 9, "A title", number) for number in range(3)]

Task = Callable[[], None]


@dataclass(frozen=True)
class Service:
    cluster: AppSettings
    topics: TopicSettings
    settings: ServiceSettings
    feed: FeedSettings
    match: MatchSettings
    index: IndexSettings
    monitor: Monitor

    def __post_init__(self) -> None:
        if not self.topics.inputs:
            raise SettingsError("name a topic to read with --input TOPIC")
        require_topology(self.cluster, self.settings)

    def run(self, stop: threading.Event, connect: type[Cluster] = Cluster) -> None:
        """Works until `stop` is set. On a failure that no retry mends, it sets `stop` itself and raises."""
        with connect(self.cluster, stop) as cluster, closing(RecordReader(self.feed)) as reader:
            runtime = Runtime(cluster, self.cluster, self.topics, self.settings, self.monitor, self.index.window)
            try:
                tasks = self._set_up(runtime, reader)
            except StoppedError:
                return
            _supervise(tasks, self.monitor, stop)

    def _set_up(self, runtime: Runtime, reader: RecordReader) -> dict[str, Task]:
        analyzer = Analyzer(self.match)
        window = stored_window(self.index.window)
        runtime.persist(partial(_refuse_misfit, runtime, dict(analyzer.identity), window))
        layout = runtime.persist(runtime.refresh)
        blank = Checkpoint(dict(analyzer.identity), layout.shards, runtime.is_sharded, window)
        log.info("app %s reads %s, as --role %s", runtime.names.app_id, ", ".join(layout.inputs), self.settings.role)
        if self.settings.role == "fingerprint":
            analyzer.analyze(_WARM_UP)
            worker = Worker(runtime, reader, analyzer, blank)
            return {"the worker": worker.run, "the upkeep": partial(_keep_up, runtime, [])}
        if self.settings.state is None:
            log.info("with no --state, the index is temporary, and each start restores it from the changelog")
        with ExitStack() as stack:
            indexes = [stack.enter_context(self._open(runtime, shard)) for shard in range(layout.shards)]
            # Kernels may have to be compiled, which must not wait for a takeover.
            indexes[0].decide(indexes[0].prepare(_WARM_UP))
            shards = [Shard(runtime, at, engine, reader, blank, self.index.window) for at, engine in enumerate(indexes)]
            stack.pop_all()
        election = Election(runtime)
        return {
            **{f"shard {at}": partial(_run_shard, shard, indexes[at], election) for at, shard in enumerate(shards)},
            "the election": partial(election.run, lambda: all(shard.is_warm for shard in shards)),
            "the upkeep": partial(_keep_up, runtime, shards),
        }

    def _open(self, runtime: Runtime, shard: int) -> Engine:
        layout, state = runtime.layout, self.settings.state
        self.monitor.set_state("starting", shard)
        owner = {
            "command": "run",
            "cluster": layout.cluster_id,
            "app-id": runtime.names.app_id,
            "changelog": layout.changelog.id,
            "shard": str(shard),
        }
        index = share_of(self.index, layout.shards)
        return Engine(
            state / f"shard-{shard}" if state and runtime.is_sharded else state, self.match, index, owner=owner
        )


def _refuse_misfit(runtime: Runtime, identity: dict[str, str], window: int) -> None:
    """Before any topic is created or state opened, so that a process started by mistake leaves nothing behind."""
    cluster, names = runtime.cluster, runtime.names
    cluster.connect()
    groups = [names.owners_group, names.input_group] + [names.handoff_group] * (runtime.settings.role == "decide")
    for group in groups:
        cluster.require_group(group)
    if cluster.describe([names.changelog]) and (last := Changelog(cluster, names, 0).last_checkpoint()):
        last.require_fits(names.app_id, Checkpoint(identity, last.shards, runtime.is_sharded))
        if runtime.settings.role != "fingerprint":
            last.require_window(window, runtime.settings.recover)
        if last.topics and (new := [name for name in runtime.topics.inputs if name not in last.topics]):
            log.warning(
                "app %s has run before, but never on %s; a separate feed needs an --app-id of its own",
                names.app_id,
                ", ".join(new),
            )


def _run_shard(shard: Shard, engine: Engine, election: Election) -> None:
    with engine:
        shard.run(election)


def _keep_up(runtime: Runtime, shards: Sequence[Shard]) -> None:
    """Notices outages and changed topics even while idle, and trims the internal topics."""
    cluster = runtime.cluster

    def look() -> None:
        runtime.refresh()
        for shard in shards:
            shard.trim()
            runtime.monitor.beat()

    while True:
        due = time.monotonic() + runtime.settings.upkeep_interval.total_seconds()
        while not cluster.stop.wait(0.2) and time.monotonic() < due and not cluster.clients.last_error:
            cluster.poll()
            runtime.monitor.beat()
        cluster.check_stop()
        runtime.monitor.beat()
        runtime.persist(look)


def _supervise(tasks: Mapping[str, Task], monitor: Monitor, stop: threading.Event) -> None:
    """Runs the tasks until one fails or is stuck, or `stop` is set, and raises the first failure."""
    failures: list[BaseException] = []

    def guarded(task: Task) -> None:
        try:
            monitor.watch()
            task()
        except StoppedError:
            pass
        except BaseException as error:
            failures.append(error)
        finally:
            if not (failures or stop.is_set()):
                failures.append(BrokerError("one of the service's threads ended unasked; see the log, and restart"))
            stop.set()

    threads = [threading.Thread(target=guarded, name=name, args=(task,), daemon=True) for name, task in tasks.items()]
    for thread in threads:
        thread.start()
    try:
        looks = 0
        while not stop.wait(_LOOK_SECONDS):
            looks = looks + 1 if (problem := monitor.why_unhealthy()) else 0
            if looks == _LOOKS_AT_A_STUCK_LOOP:  # Or it would keep its shard from every standby.
                raise BrokerError(f"{problem}; nothing is lost, so start the service again")
    finally:
        stop.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
    if failures:
        raise failures[0]
    log.info("stopped")
