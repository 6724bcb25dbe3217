"""`explain`: finds what became of a message, in the decision log or, failing that, in the topics."""

import heapq
import itertools
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime

from streamdedup.decisions.entries import Entry
from streamdedup.engine.engine import Engine
from streamdedup.engine.forgetting import Trace
from streamdedup.feeds.reader import RecordReader
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.records import as_record
from streamdedup.model import Document, RawRecord
from streamdedup.ops.stand_in import copy_of_shard, shards_of, with_method_of
from streamdedup.service.browse import Browser, OutputRecord, locate
from streamdedup.service.config import AppConfig

MOST_SHOWN = 5
_READ_AT_ONCE = 500


@dataclass
class Routing:
    """One verdict. `dedup` has its headers without their prefix, and `output` is its record, if that was found.

    For a duplicate or an update it also has the two messages, where their texts are still to be had.
    """

    dedup: dict[str, str]
    output: OutputRecord | None = None
    later: Document | None = None
    earlier: Document | None = None

    @property
    def has_original(self) -> bool:
        return "duplicate-of" in self.dedup or "updates" in self.dedup


@dataclass
class Explanation:
    """`routings` are the latest of the `found` verdicts on the id, oldest first. `searched` counts output records.

    `copies` are the ids of the first few of the `copy_count` duplicates that name it as their original. `indexed` are
    its messages that were seeded, or that only the index knows. Failing all those, `in_input` is its place there.
    """

    routings: list[Routing] = field(default_factory=list)
    found: int = 0
    searched: int = 0
    copies: list[str] = field(default_factory=list)
    copy_count: int = 0
    indexed: list[Trace] = field(default_factory=list)
    in_input: str | None = None

    def count_copy(self, id: str) -> None:
        self.copy_count += 1
        self.copies = [*self.copies, id][:MOST_SHOWN]


@dataclass(frozen=True)
class Explainer:
    """Searches what was written from `since` on, in one `scope` or in all."""

    cluster: Cluster
    browser: Browser
    config: AppConfig
    reader: RecordReader
    scope: str | None
    since: datetime | None

    def explain(self, name: str) -> Explanation:
        """`name` is a message's id, address or source. Blocks while it reads the changelog, and perhaps topics."""
        logged = self._ask_logs(name, self.since)
        if logged.found:
            self._find_outputs(logged.routings)
        if logged.found or any(locate(each.source) is None for each in logged.indexed):
            return logged
        explanation = self._search_outputs(name)
        if not explanation.found:
            explanation.indexed = logged.indexed
            if self.since and not logged.indexed:
                explanation.indexed = self._ask_logs(name, None, only_index=True).indexed
            if not explanation.indexed:
                explanation.in_input = self._find_in_input(name)
        return explanation

    def _ask_logs(self, name: str, since: datetime | None, only_index: bool = False) -> Explanation:
        explanation, latest = Explanation(), list[tuple[int, Routing]]()
        for changelog, found in shards_of(self.cluster, self.config.names, self.scope):
            if found.successor:
                continue
            with copy_of_shard(self.cluster, with_method_of(found, self.config), changelog, found, since) as copy:
                engine = copy.engine
                traces = [
                    each for each in engine.trace([name]) if self.scope is None or each.scope in (self.scope, None)
                ]
                entries = _entries_of(engine, traces)
                routed = [] if only_index else [entry for entry in entries if locate(entry.source)]
                explanation.found += len(routed)
                latest += [(entry.number, _routing_of(engine, entry)) for entry in routed[-MOST_SHOWN:]]
                unrouted = [each for each in traces if each.number >= max(engine.first_live_number, 1)]
                sources = {entry.source for entry in routed}
                explanation.indexed += [each for each in unrouted if each.source not in sources]
                for entry in engine.log.copies_of({each.id for each in unrouted}, {each.number for each in unrouted}):
                    explanation.count_copy(entry.verdict.id)
        explanation.routings = [routing for _, routing in sorted(latest, key=lambda each: each[0])[-MOST_SHOWN:]]
        return explanation

    def _find_outputs(self, routings: list[Routing]) -> None:
        """Finds where each verdict went. An output is no older than its input, so there is seldom far to read."""
        topics = self.config.topics
        inputs = [self.browser.fetch(routing.dedup["source"], topics.inputs) for routing in routings]
        oldest = min((record.timestamp or 0) if record else 0 for record in inputs)
        since = datetime.fromtimestamp(min(oldest / 1000, datetime.now(UTC).timestamp()), UTC)
        missing = {_name_of(routing.dedup): routing for routing in routings}
        for output in self.browser.outputs(topics.outputs, since if oldest else self.since):
            if routing := missing.pop(_name_of(output.dedup), None):
                only_there = {name: output.dedup[name] for name in ("code", "released") if name in output.dedup}
                routing.output, routing.dedup = output, routing.dedup | only_there
            if not missing:
                break
        for routing in routings:
            self._fetch_texts(routing)

    def _search_outputs(self, name: str) -> Explanation:
        explanation = Explanation()
        latest: list[OutputRecord] = []
        for output in self.browser.outputs(self.config.topics.outputs, self.since):
            dedup = output.dedup
            explanation.searched += 1
            if self.scope not in (None, dedup.get("scope", "")):
                continue
            if dedup["verdict"] and name in (dedup["id"], dedup["source"]):
                explanation.found += 1
                latest = heapq.nlargest(MOST_SHOWN, [*latest, output], key=_recency)
            if "duplicate-of" in dedup and name in (dedup["duplicate-of"], dedup.get("original-source")):
                explanation.count_copy(dedup["id"])
        explanation.routings = [Routing(output.dedup, output) for output in reversed(latest)]
        for routing in explanation.routings:
            self._fetch_texts(routing)
        return explanation

    def _find_in_input(self, name: str) -> str | None:
        """Returns the place of the first input record with this id, or at this place."""
        browser, inputs = self.browser, self.config.topics.inputs
        if browser.fetch(name, inputs):
            return name
        records = map(as_record, browser.scan(browser.ranges(inputs, self.since)))
        while batch := list(itertools.islice(records, _READ_AT_ONCE)):
            for record, reading in zip(batch, self.reader.read(batch), strict=True):
                if reading.id == name:
                    return record.source
        return None

    def _fetch_texts(self, routing: Routing) -> None:
        """Reads from Kafka whichever of the pair's texts the log did not have."""
        if not routing.has_original:
            return
        dedup = routing.dedup
        routing.later = routing.later or self._document(dedup["source"], dedup["id"], routing.output)
        source, name = dedup.get("original-source", ""), dedup.get("duplicate-of", dedup.get("updates", ""))
        if routing.earlier is None and locate(source):
            delivered = self.browser.outputs([self.config.topics.unique_topic])
            outputs = (each for each in delivered if (each.dedup["source"], each.dedup["id"]) == (source, name))
            routing.earlier = self._document(source, name) or self._document(source, name, next(outputs, None))

    def _document(self, source: str, name: str, output: OutputRecord | None = None) -> Document | None:
        """Reads a message as the service did: from its output if that has the value, and else from the input."""
        if forwarded := output and output.as_input():
            return self._read(forwarded)
        record = self.browser.fetch(source, self.config.topics.inputs)
        document = self._read(record) if record else None
        return document if document and document.id == name else None  # The topic may have been created anew.

    def _read(self, record: RawRecord) -> Document | None:
        (reading,) = self.reader.read([record])
        return reading if isinstance(reading, Document) else None


def _entries_of(engine: Engine, traces: list[Trace]) -> list[Entry]:
    """Returns the log's entries for these messages, oldest first."""
    wanted = {(each.id, each.source, each.scope) for each in traces}
    entries = (found.entry for found in engine.log.with_ids({each.id for each in traces}))
    return [entry for entry in entries if (entry.verdict.id, entry.source, entry.scope) in wanted][::-1]


def _routing_of(engine: Engine, entry: Entry) -> Routing:
    fields = entry.verdict.to_dict() | {"source": entry.source, "scope": entry.scope, "correction": entry.correction}
    if entry.judged.verdict == "unique":  # A correction that makes it a copy writes no output.
        fields["written_as"] = "unique"
    if entry.verdict.changes is not None:
        fields["changes"] = json.dumps(entry.verdict.changes)
    dedup = {name.replace("_", "-"): str(value) for name, value in fields.items() if value not in (None, "")}
    routing = Routing({"id": "", "reason": ""} | dedup)
    later, earlier = engine.log.texts(entry)
    if routing.has_original and later and earlier:
        original = engine.log.at_number(entry.details.nearest)
        routing.later = Document(entry.verdict.id, later.text, later.title, entry.time)
        time = original.time if original else None
        routing.earlier = Document(entry.verdict.nearest or "", earlier.text, earlier.title, time)
    return routing


def _name_of(dedup: dict[str, str]) -> tuple[str, ...]:
    return dedup["source"], dedup.get("scope", ""), dedup.get("written-as", dedup["verdict"])


def _recency(output: OutputRecord) -> tuple[int, int, bool]:
    """Returns a sort key, oldest first. A released record has the timestamp and source of its duplicate."""
    return output.input_timestamp or 0, output.origin.offset if output.origin else 0, "released" in output.dedup
