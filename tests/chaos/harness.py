"""One chaos run: sends the feed, inflicts the plan's faults on the way, and then checks the topics."""

import random
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from tests.chaos.checks.clean_run import check_duplicates
from tests.chaos.checks.corrections import check_corrections, check_log
from tests.chaos.checks.delivery import check_crawls, check_delivery
from tests.chaos.checks.findings import Findings
from tests.chaos.checks.records import read_inputs, read_outputs
from tests.chaos.checks.recount import check_stories
from tests.chaos.editor import Editor
from tests.chaos.faults import Faults
from tests.chaos.feed import CORRECTED_SCOPES, Feed
from tests.chaos.plan import ROLES, Plan
from tests.chaos.replicas import Replicas
from tests.chaos.topics import Topics
from tests.chaos.traffic import Traffic
from tests.support.broker import Broker, ThreeBrokers

_SHARE_DURING_RECOVERY = 0.2  # Of the faults: they do not wait for the service to get over the one before.


class Chaos:
    """It may restart the brokers, which need the setting `ACCEPT_ANY_DATE`. `faults` counts those inflicted."""

    def __init__(
        self, plan: Plan, kafka: Broker | ThreeBrokers, directory: Path, report: Callable[[str], None] = print
    ) -> None:
        self._plan, self._kafka, self._directory, self._report = plan, kafka, directory, report
        self._topics = Topics(kafka.address)
        self.replicas = Replicas(report)
        self.traffic = Traffic(Feed(plan.seed, plan.window_ms, plan.html_share), self._topics, self.replicas)
        self._editor = Editor(self.traffic.feed, self._topics)
        self._log: list[dict] = []
        self.faults: Counter[str] = Counter()

    def run(self) -> Findings:
        try:
            brokers = self._kafka.brokers if isinstance(self._kafka, ThreeBrokers) else [self._kafka]
            address = ",".join(broker.proxy.address for broker in brokers)
            self.replicas.start(self._plan, self._topics, address, self._directory)
            self._inflict_faults()
            self.traffic.send(self._plan.burst)
            self.traffic.drain()
            if self._plan.corrects:
                self._read_log_after_a_lost_disk()
            self.replicas.stop()  # A clean stop leaves no open transaction to hide outputs behind.
        finally:
            self.replicas.kill()
        return self._check()

    def count_written(self) -> int:
        """Output records, committed or not. More than were committed shows that faults struck inside transactions."""
        topics = self._topics
        return sum(1 for _ in topics.cluster.stream(*topics.outputs.values(), isolation="read_uncommitted"))

    def _inflict_faults(self) -> None:
        plan, began = self._plan, time.monotonic()
        chance = random.Random(plan.seed)
        faults = Faults(self._kafka, self.traffic, chance)
        for number, fault in enumerate(plan.deal(), 1):
            if time.monotonic() - began > plan.seconds:
                break
            role = chance.choice(ROLES[plan.topology])
            is_during_recovery = number > 1 and chance.random() < _SHARE_DURING_RECOVERY
            if plan.corrects:
                self._editor.send_copies()
            victim = self.traffic.flood(plan.burst, role, waits=not is_during_recovery)
            if plan.corrects:
                self._editor.correct()
            time.sleep(chance.uniform(0, plan.longest_pause))
            self._report(f"{time.strftime('%X')} fault {number}/{plan.faults}: {fault}")
            struck = getattr(faults, fault)(victim)
            self._report(f"{time.strftime('%X')}     {struck}")
            self.faults[fault] += 1

    def _read_log_after_a_lost_disk(self) -> None:
        topics, replica = self._topics, self.replicas.first()
        sent = read_inputs(topics.cluster.stream(topics.input))
        self._editor.correct_all_again({record.id: source for source, record in sent.items() if record.to_correct})
        Faults(self._kafka, self.traffic, random.Random()).wipe(replica)
        self._log = replica.decision_log()

    def _check(self) -> Findings:
        topics, window_ms = self._topics, self._plan.window_ms
        sent = read_inputs(topics.cluster.stream(topics.input))
        outputs = read_outputs(topics.cluster.stream(*topics.outputs.values()))
        findings = Findings()
        check_delivery(sent, outputs, topics.outputs, window_ms, findings)
        check_crawls(sent, outputs, findings)
        if self._plan.corrects:
            check_corrections(sent, outputs, topics.cluster.stream(f"{topics.app}-corrections"), findings)
            check_log(sent, outputs, self._log, window_ms, findings)
        # The judge may learn from the editor that its copies are not duplicates, as no clean run does.
        unedited = {source: record for source, record in sent.items() if record.scope not in CORRECTED_SCOPES}
        check_duplicates(unedited, outputs, window_ms, findings)
        check_stories(sent, outputs, topics.cluster.stream(topics.stories), window_ms, findings)
        return findings
