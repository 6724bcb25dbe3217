"""`explain`: finds what became of a message, from the topics alone."""

import heapq
import itertools
from dataclasses import dataclass, field
from datetime import datetime

from streamdedup.feeds.reader import RecordReader
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.records import as_record
from streamdedup.model import Document, RawRecord
from streamdedup.ops.lookup import IndexEntry, find_entries
from streamdedup.service.browse import Browser, OutputRecord, locate
from streamdedup.service.settings import Names, TopicSettings
from streamdedup.service.state.changelog import changelogs_of

MOST_SHOWN = 5
_READ_AT_ONCE = 500


@dataclass(frozen=True)
class Routing:
    """One output record. For a duplicate or an update, also the two messages, if Kafka still has their text."""

    output: OutputRecord
    later: Document | None = None
    earlier: Document | None = None

    @property
    def has_original(self) -> bool:
        return "duplicate-of" in self.output.dedup or "updates" in self.output.dedup

    @property
    def original_was_seeded(self) -> bool:
        source = self.output.dedup.get("original-source")
        return source is not None and locate(source) is None


@dataclass
class Explanation:
    """`routings` are the latest of the `found` output records that have the id, oldest first.

    `copies` are the ids of the first few of the `copy_count` duplicates that name it as their original. Only if it is
    in no output are the other two filled in: its entries in the index or, failing that, its place in the input.
    """

    routings: list[Routing] = field(default_factory=list)
    found: int = 0
    searched: int = 0
    copies: list[str] = field(default_factory=list)
    copy_count: int = 0
    indexed: list[IndexEntry] = field(default_factory=list)
    in_input: str | None = None


class Explainer:
    """Searches from `since`. A duplicate's original is fetched however old it is."""

    def __init__(
        self,
        cluster: Cluster,
        browser: Browser,
        names: Names,
        topics: TopicSettings,
        reader: RecordReader,
        since: datetime | None,
    ) -> None:
        self._cluster, self._browser, self._names = cluster, browser, names
        self._topics, self._reader, self._since = topics, reader, since

    def explain(self, name: str) -> Explanation:
        """Finds a message.

        `name` is a message's id, or its source. Blocks while whole topics are read: Kafka has no index by id.
        """
        explanation = Explanation()
        latest: list[OutputRecord] = []
        for output in self._browser.outputs(self._topics.outputs, self._since):
            dedup = output.dedup
            explanation.searched += 1
            if dedup["verdict"] and name in (dedup["id"], dedup["source"]):
                explanation.found += 1
                latest = heapq.nlargest(MOST_SHOWN, [*latest, output], key=_recency)
            if "duplicate-of" in dedup and name in (dedup["duplicate-of"], dedup.get("original-source")):
                explanation.copy_count += 1
                if len(explanation.copies) < MOST_SHOWN:
                    explanation.copies.append(dedup["id"])
        explanation.routings = [self._routing(output) for output in reversed(latest)]
        if not latest:
            changelogs = changelogs_of(self._cluster, self._names)
            explanation.indexed = [entry for changelog in changelogs for entry in find_entries(changelog, {name})]
        if not latest and not explanation.indexed:
            explanation.in_input = self._find_in_input(name)
        return explanation

    def _routing(self, output: OutputRecord) -> Routing:
        if not Routing(output).has_original:
            return Routing(output)
        return Routing(output, self._document(output), self._original(output))

    def _find_in_input(self, name: str) -> str | None:
        """Returns the place of the first input record with this id, or at this place."""
        browser, inputs = self._browser, self._topics.inputs
        if browser.fetch(name, inputs):
            return name
        records = map(as_record, browser.scan(browser.ranges(inputs, self._since)))
        while batch := list(itertools.islice(records, _READ_AT_ONCE)):
            for record, reading in zip(batch, self._reader.read(batch), strict=True):
                if reading.id == name:
                    return record.source
        return None

    def _document(self, output: OutputRecord) -> Document | None:
        """Reads the message as the service did. None if its text is no longer in Kafka, or cannot be read."""
        record = output.as_input()
        return self._read(record) if record else self._from_input(output.dedup["source"], output.dedup["id"])

    def _original(self, output: OutputRecord) -> Document | None:
        """Reads the message that this one copies or updates, from the input or, failing that, the unique topic."""
        source = output.dedup.get("original-source", "")
        name = output.dedup.get("duplicate-of", output.dedup.get("updates", ""))
        if locate(source) is None:
            return None
        if document := self._from_input(source, name):
            return document
        for unique in self._browser.outputs([self._topics.unique_topic]):
            if (unique.dedup["source"], unique.dedup["id"]) == (source, name):
                return self._document(unique)
        return None

    def _from_input(self, source: str, name: str) -> Document | None:
        record = self._browser.fetch(source, self._topics.inputs)
        document = self._read(record) if record else None
        return document if document and document.id == name else None  # The topic may have been created anew.

    def _read(self, record: RawRecord) -> Document | None:
        (reading,) = self._reader.read([record])
        return reading if isinstance(reading, Document) else None


def _recency(output: OutputRecord) -> tuple[int, int, bool]:
    """Returns a sort key, oldest first.

    A released record has the timestamp and source of its duplicate, and came after it.
    """
    return output.record.timestamp or 0, output.origin.offset if output.origin else 0, "released" in output.dedup
