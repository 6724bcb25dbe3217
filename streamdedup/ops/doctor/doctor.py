"""The doctor's checks, in the order of its report. None creates a topic, joins the app's groups or fences an owner."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress

from confluent_kafka import KafkaError, KafkaException

from streamdedup.engine.analysis import Analyzer
from streamdedup.errors import BrokerError, SettingsError, StateError
from streamdedup.kafka.clients import GroupMember
from streamdedup.kafka.cluster import Cluster, Topic, partitions_of
from streamdedup.kafka.failures import RefusedError, as_broker_error, broker_error
from streamdedup.kafka.records import Partition
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.ops.doctor.needs import Finding, needs_of
from streamdedup.ops.doctor.samples import check_samples
from streamdedup.ops.doctor.topics import TopicChecks, refusal_finding
from streamdedup.service.browse import Browser
from streamdedup.service.config import AppConfig
from streamdedup.service.input.fields import require_same_fields
from streamdedup.service.input.positions import GroupOffsets, Resumption
from streamdedup.service.replacement import checkpoints_of, require_new
from streamdedup.service.settings import Names
from streamdedup.service.sharded.worker import worker_positions
from streamdedup.service.state.changelog import Changelog, changelogs_of
from streamdedup.service.state.checkpoint import Checkpoint, Phase
from streamdedup.service.story_topic import require_unshared
from streamdedup.service.topics import require_not_internal


class Doctor:
    """Its methods block on the cluster. What is wrong becomes a finding, so that one run reports every problem."""

    def __init__(self, cluster: Cluster, browser: Browser, configuration: AppConfig) -> None:
        self._cluster, self._browser, self._configuration = cluster, browser, configuration
        self._names, self._topics, self._service = configuration.names, configuration.topics, configuration.service
        require_not_internal(self._names, self._topics)
        self._changelogs: list[Changelog] = []
        with suppress(RefusedError):  # The check of the topics says why.
            self._changelogs = changelogs_of(cluster, self._names)
        self.needs = needs_of(configuration, len(self._changelogs) or None)
        self._topic_checks = TopicChecks(cluster, configuration, self.needs)
        self._is_stopped = False

    def sections(self) -> dict[str, Iterable[Finding]]:
        """Returns the findings under each title. Take them in order: later checks use what earlier ones found."""
        return {
            "Topics": self._topic_checks.run(),
            "Groups": self._check_groups(),
            "Transactional ids": self._check_transactions(),
            "App": self._check_app(),
            "The latest input records, as they would be read": check_samples(
                self._browser, self._topics.inputs, self._configuration.feed
            ),
        }

    def _check_groups(self) -> Iterator[Finding]:
        """Checks the right to use each group.

        Without joining a group, only the right to describe it can be tried, which Read implies.
        """
        active = self._cluster.active_groups(self.needs.groups)
        self._is_stopped = not active
        for name in self.needs.groups:
            try:
                self._cluster.require_group(name)
            except BrokerError as error:
                self._is_stopped = False
                yield Finding("problem", name, "no ACL allows Read" if isinstance(error, RefusedError) else str(error))
                continue
            if name in active and name == self._names.input_group and not self._service.is_sharded:
                yield Finding("problem", name, "other consumers use this group; choose another --app-id")
            else:
                yield Finding("ok", name, "has members" if name in active else "has no members")
        if self._topic_checks.inputs:
            yield self._try_joining(self._topic_checks.inputs[0].name)

    def _try_joining(self, topic: str) -> Finding:
        """Joins a group of its own as an owner would, which shows whether the broker takes --failover-timeout."""
        name, assigned = self._names.doctor, list[list[Partition]]()
        deadline = time.monotonic() + self._cluster.timeouts.request

        with closing(GroupMember(self._cluster.clients, name, self._service.failover_timeout)) as member:
            member.join([topic], assigned.append, lambda _: None)
            while not assigned and time.monotonic() < deadline:
                message = member.consumer.poll(0.05)
                error = None if message is None else message.error()
                if error and isinstance(problem := broker_error(error, f"join group {name}"), RefusedError):
                    return Finding("problem", name, str(problem))
        if not assigned:
            return Finding("problem", name, "the broker did not let it join, so no owner could be elected")
        return Finding("ok", name, "joined as a trial, with this --failover-timeout")

    def _check_transactions(self) -> Iterator[Finding]:
        trial, subject = self._names.doctor, ", ".join(self.needs.transactional_ids)
        try:
            with TransactionalProducer(self._cluster, trial, self._topic_checks.targets.values()):
                pass
        except (KafkaException, BrokerError) as error:
            problem = as_broker_error(error)
            denied = KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
            is_denied = isinstance(problem, RefusedError) and problem.error.code() == denied
            yield Finding("problem", subject, f"no ACL allows Write on {trial}" if is_denied else str(problem))
        else:
            yield Finding("ok", subject, f"transactions work, tried as {trial}")

    def _check_app(self) -> Iterator[Finding]:
        app_id, checkpoint = self._names.app_id, None
        try:
            checkpoint = self._changelogs[0].last_checkpoint() if self._changelogs else None
            self._require_fit(checkpoint)
        except (BrokerError, StateError) as error:
            yield Finding("problem", app_id, str(error))
        else:
            yield Finding("ok", app_id, "these settings fit its changelog" if checkpoint else "has not run yet")
            yield from self._check_gaps()
        if self._service.is_sharded and self.needs.shards > 1 and not self._configuration.feed.scope_field:
            yield Finding("warning", app_id, "with no --scope-field, one shard does all the work; use --shards 1")
        if self._service.replaces:
            yield self._check_predecessor(Names(self._service.replaces), checkpoint)
        yield self._check_state()

    def _require_fit(self, checkpoint: Checkpoint | None) -> None:
        configuration = self._configuration
        current = Checkpoint(dict(Analyzer(configuration.match).identity), self.needs.shards, self._service.is_sharded)
        if checkpoint:
            checkpoint.require_fits(self._names.app_id, current)
            if self._service.role != "fingerprint":
                checkpoint.require_window(configuration.window_ms, self._service.recover)
        checkpoints = [found for changelog in self._changelogs if (found := changelog.last_checkpoint())]
        require_same_fields(self._cluster, configuration, checkpoints)
        require_unshared(self._cluster, configuration, checkpoint)
        if problem := next((each.problem for each in checkpoints if each.problem), None):
            raise BrokerError(f"its feed is held up: {problem}")
        # A running app moves its checkpoint and its group's offsets between our two reads.
        if self._is_stopped and not self._service.is_sharded:
            self._require_resumable(self._names.input_group, self._topic_checks.inputs, checkpoint or current)
        elif self._service.is_sharded and checkpoint:
            self._require_handoff_works(checkpoints)

    def _require_handoff_works(self, checkpoints: list[Checkpoint]) -> None:
        """Raises what keeps failing for a running worker, or what a worker or a shard would stop at."""
        names = self._names
        inputs = [topic for topic in self._topic_checks.inputs if topic.name in checkpoints[0].topics]
        if self._is_stopped and (handoff := self._cluster.describe([names.handoff]).get(names.handoff)):
            for shard, checkpoint in enumerate(checkpoints):
                self._require_resumable(names.handoff_group, [handoff], checkpoint, [(handoff.name, shard)])
        with self._resumption(names.input_group, inputs) as resumption:
            if problem := resumption.group.problem(partitions_of(inputs)):
                raise BrokerError(f"a worker is held up: {problem}")
            if not self._cluster.active_groups([names.input_group]):
                worker_positions(resumption, partitions_of(inputs), lambda: checkpoints)

    def _require_resumable(
        self, group: str, topics: list[Topic], checkpoint: Checkpoint, partitions: list[Partition] | None = None
    ) -> None:
        partitions = partitions or partitions_of(topics)
        with self._resumption(group, topics) as resumption:
            in_group, _ = resumption.group.read(partitions)
            resumption.resolve(partitions, checkpoint.topics, in_group, self._cluster.starts(partitions))

    @contextmanager
    def _resumption(self, name: str, topics: list[Topic]) -> Iterator[Resumption]:
        with closing(self._cluster.clients.consumer(name)) as consumer:
            group = GroupOffsets(consumer, name, {topic.name: topic.id for topic in topics})
            yield Resumption(self._cluster, self._names, group, self._service.recover)

    def _check_gaps(self) -> Iterator[Finding]:
        """Reports what retention has taken from the changelog.

        A state directory that is whole would carry the app over a gap, but it is not opened here.
        """
        for changelog in self._changelogs:
            if gap := changelog.find_gap():
                state = self._service.state
                may_go_on = "partial-index" in self._service.recover or (state is not None and state.exists())
                detail = f"{gap}; a restore stops until it is started with --recover partial-index"
                yield Finding("warning" if may_go_on else "problem", gap.topic, detail)

    def _check_predecessor(self, old: Names, ours: Checkpoint | None) -> Finding:
        try:
            if ours is None or ours.replaces != old.app_id:
                require_new(ours, old.app_id, self._names.app_id)
            elif ours.phase is not Phase.WARMING_UP:
                return Finding("ok", old.app_id, "has been replaced")
            checkpoints_of(self._cluster, old, self._names.app_id)
        except BrokerError as error:
            return refusal_finding(old.app_id, error, f"Read, Write on {old.changelog}")
        except (SettingsError, StateError) as error:
            return Finding("problem", old.app_id, str(error))
        return Finding("ok", old.app_id, "can be replaced")

    def _check_state(self) -> Finding:
        """Checks that --state can be written. The index itself stays closed: a running owner holds its lock."""
        state = self._service.state
        if state is None:
            return Finding("warning", "--state", "not set, so every start restores the whole index from the changelog")
        nearest = next(path for path in (state.absolute(), *state.absolute().parents) if os.access(path, os.F_OK))
        if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
            return Finding("ok", "--state", f"{state} can be written")
        return Finding("problem", "--state", f"{nearest} is not a directory that this user can write")
