"""`correct` and `release`: submit corrections through Kafka, and wait for what comes of them.

A shard's owner applies them. If the app is stopped, the command stands in for the owner and does so itself.
"""

import dataclasses
import time
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from functools import partial

from streamdedup.decisions.corrections import Correction
from streamdedup.errors import BrokerError, InputError
from streamdedup.feeds.reader import RecordReader
from streamdedup.kafka.cluster import Cluster
from streamdedup.model import Document
from streamdedup.monitor.logs import printable
from streamdedup.monitor.monitor import Monitor
from streamdedup.monitor.settings import MonitorSettings
from streamdedup.ops.stand_in import ShardCopy, copy_of_shard, require_current, retried, shards_of, with_method_of
from streamdedup.service.browse import Browser, OutputRecord
from streamdedup.service.config import AppConfig, ServiceLimits, WallClock
from streamdedup.service.corrections.desk import CorrectionDesk, Outcome, Ticket
from streamdedup.service.corrections.queue import CorrectionQueue
from streamdedup.service.input.fields import require_same_fields
from streamdedup.service.outputs import Outputs
from streamdedup.service.runtime import Runtime
from streamdedup.service.state.checkpoint import Checkpoint, Phase

_MOST_LISTED = 5
_LONGEST_WAIT_SECONDS = 300


class Corrections:
    """Its methods block. Making one raises `BrokerError` unless the app is the one that writes the outputs."""

    def __init__(self, cluster: Cluster, browser: Browser, config: AppConfig) -> None:
        self._cluster, self._browser, self._config, names = cluster, browser, config, config.names
        self._desk, self._shards = CorrectionDesk(cluster, names), shards_of(cluster, names, None)
        require_current(names, self._shards)
        for _, found in self._shards:
            if found.phase is Phase.WARMING_UP:
                raise BrokerError(f"app {names.app_id} is still warming up; use --app-id {found.replaces}")

    def submit(self, corrections: Sequence[Correction], duplicate_at: str = "") -> list[Outcome]:
        """Returns what came of each. Raises `BrokerError` if they are still waiting, as they then go on doing."""
        if self._is_stopped():
            self._require_runs_settings()
        tickets = self._desk.submit(corrections, duplicate_at)
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while time.monotonic() < deadline:
            if self._is_stopped():
                self._stand_in(tickets)
            if len(outcomes := list(filter(None, self._desk.outcomes(tickets, seconds=2)))) == len(tickets):
                return outcomes
        raise BrokerError("no owner has applied it yet; it stays queued, and running this again is harmless")

    def find_withheld(self, name: str, scope: str | None, source: str | None, since: datetime | None) -> OutputRecord:
        """Returns the one duplicate that has this id or source. Raises `InputError` with advice if there is not one."""
        topics = self._config.topics
        duplicates: dict[tuple[str, str], OutputRecord] = {}
        other: OutputRecord | None = None
        for output in self._browser.outputs(topics.outputs, since):
            dedup, origin = output.dedup, output.origin
            is_named = name in (dedup["id"], dedup["source"]) and source in (None, dedup["source"])
            is_ours = origin is not None and origin.topic in topics.inputs  # Apps may share their outputs.
            if not (is_named and is_ours and scope in (None, its_scope := self.scope_of(output))):
                continue
            # A released record stands for its duplicate too, which may have passed retention.
            if dedup["verdict"] == "duplicate" or "released" in dedup:
                duplicates[dedup["source"], its_scope] = output
            else:
                other = output
        if len(duplicates) == 1:
            return next(iter(duplicates.values()))
        if duplicates:
            choices = [f"{place} (scope {its})" if its else place for place, its in duplicates][-_MOST_LISTED:]
            problem = f"{len(duplicates):,} duplicates have the id {name!r}; choose one with --scope or --source: "
            problem += ", ".join(choices + ["..."] * (len(duplicates) > len(choices)))
        elif other is None:
            narrowed = " that match these options" if scope is not None or source or since else ""
            problem = f"{name!r} is not among the duplicates in {topics.duplicate_topic}{narrowed}"
        elif other.dedup["verdict"] == "dead-letter":
            problem = f"{name!r} is a dead letter, not a duplicate; send it back with `streamdedup redrive --id`"
        else:
            problem = f"{name!r} was not withheld: it is at {other.record.source}"
        raise InputError(printable(problem))

    def scope_of(self, output: OutputRecord) -> str:
        """An output with no story was written before there was a header for the scope, so it is read again."""
        if "scope" in output.dedup or "story" in output.dedup:
            return output.dedup.get("scope", "")
        record = self._browser.input_of(output, self._config.topics.inputs)
        with RecordReader(self._config.feed) as reader:
            reading = reader.read([record])[0] if record else None
        return reading.scope if isinstance(reading, Document) else ""

    def has_receipt(self, withheld: OutputRecord) -> bool:
        """Tells whether it was released before there were corrections, when each release left a receipt."""
        receipts = self._browser.scan(self._browser.ranges([self._config.names.release_receipts]))
        return f"{withheld.dedup['source']}:{withheld.dedup['id']}".encode() in {each.key() for each in receipts}

    def _is_stopped(self) -> bool:
        return not self._cluster.active_groups([self._config.names.owners_group])

    def _require_runs_settings(self) -> None:
        """Standing in means reading the input and writing the outputs just as the owner would."""
        topics = self._config.topics
        if not topics.inputs or set(topics.outputs) - self._cluster.describe(topics.outputs).keys():
            app_id = self._config.names.app_id
            raise BrokerError(f"app {app_id} is stopped, so give the --input and the output topics that `run` has")
        require_same_fields(self._cluster, self._config, [found for _, found in self._shards])

    def _stand_in(self, tickets: Sequence[Ticket]) -> None:
        self._require_runs_settings()
        for changelog, found in shards_of(self._cluster, self._config.names, None):
            last = max((ticket.offset for ticket in tickets if ticket.shard == changelog.shard), default=None)
            if last is None:
                continue
            if not found.takes_corrections:
                raise BrokerError("it is queued, and will be applied once the app has started and caught up")
            with copy_of_shard(self._cluster, with_method_of(found, self._config), changelog, found) as copy:
                retried(partial(self._apply_through, copy, found, last))

    def _apply_through(self, copy: ShardCopy, found: Checkpoint, offset: int) -> None:
        """Applies the shard's queued corrections up to this offset, unless the app starts and does so."""
        service = dataclasses.replace(copy.config.service, role="decide" if found.sharded else "all")
        config, shard, clock = dataclasses.replace(copy.config, service=service), copy.changelog.shard, WallClock()
        monitor = Monitor(MonitorSettings(), config.names.app_id, service.role, config.match.method)  # Never served.
        runtime = Runtime(self._cluster, config, monitor, ServiceLimits(), clock)
        layout = runtime.layout
        queue = CorrectionQueue(runtime, copy.engine, shard, layout.corrections, Outputs(config, layout.outputs, clock))
        with closing(queue), copy.owned(layout.targets) as writer:
            while self._is_stopped() and self._desk.outcomes([Ticket(shard, offset)], seconds=0) == [None]:
                if not queue.apply_ready(writer, copy.checkpoint):
                    time.sleep(0.1)
