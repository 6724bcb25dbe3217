"""Finds what became of a message, from the topics alone."""

import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from streamdedup.feeds.reader import RecordReader
from streamdedup.model import Document, RawRecord
from streamdedup.ops.browse import Browser, Output, as_output, locate, raw_record
from streamdedup.service.settings import TopicSettings

MOST_SHOWN = 5


@dataclass
class Trace:
    """`outputs` are the latest of the `found` records that have the id, oldest first. `copies` name it as original."""

    outputs: list[Output] = field(default_factory=list)
    found: int = 0
    copies: list[str] = field(default_factory=list)
    copy_count: int = 0
    searched: int = 0


class Tracer:
    """Looks only at records from `since` on, but for an original, which is as old as it is."""

    def __init__(self, browser: Browser, topics: TopicSettings, reader: RecordReader, since: datetime | None) -> None:
        self._browser, self._topics, self._reader, self._since = browser, topics, reader, since

    def trace(self, name: str) -> Trace:
        """`name` is a message's id, or its place in the input."""
        trace = Trace()
        for output in map(as_output, self._browser.scan(self._browser.spans(self._topics.outputs, self._since))):
            facts = output.facts
            trace.searched += 1
            if facts["verdict"] and name in (facts["id"], facts["source"]):
                trace.found += 1
                trace.outputs = heapq.nlargest(MOST_SHOWN, [*trace.outputs, output], key=_age)
            if "duplicate-of" in facts and name in (facts["duplicate-of"], facts.get("original-source")):
                trace.copy_count += 1
                trace.copies += [facts["id"]][: MOST_SHOWN - len(trace.copies)]
        trace.outputs.reverse()
        return trace

    def find_in_input(self, name: str) -> str | None:
        """The place of the first input record with this id or at this place."""
        if self._browser.fetch(name, self._topics.inputs) is not None:
            return name
        for raws in _batched(
            map(raw_record, self._browser.scan(self._browser.spans(self._topics.inputs, self._since)))
        ):
            for raw, reading in zip(raws, self._reader.read(raws), strict=True):
                if reading.id == name:
                    return raw.source
        return None

    def document(self, output: Output) -> Document | None:
        """The message as the service read it. None if its text is no longer in Kafka, or cannot be read."""
        if output.has_payload:
            return self._read(replace(output.record, source=output.facts["source"]))
        return self._from_input(output.facts["source"], output.facts["id"])

    def original(self, output: Output) -> Document | None:
        """The earlier message that this one copies or updates: from the input or, failing that, the unique topic."""
        source = output.facts.get("original-source", "")
        name = output.facts.get("duplicate-of", output.facts.get("updates", ""))
        if locate(source) is None:
            return None
        if document := self._from_input(source, name):
            return document
        uniques = map(as_output, self._browser.scan(self._browser.spans([self._topics.unique_topic])))
        kept = next((each for each in uniques if (each.facts["source"], each.facts["id"]) == (source, name)), None)
        return self.document(kept) if kept else None

    def _from_input(self, source: str, name: str) -> Document | None:
        message = self._browser.fetch(source, self._topics.inputs)
        document = None if message is None else self._read(raw_record(message))
        return document if document and document.id == name else None  # The topic may have been created anew.

    def _read(self, raw: RawRecord) -> Document | None:
        reading = self._reader.read([raw])[0]
        return reading if isinstance(reading, Document) else None


def _age(output: Output) -> tuple[int, int]:
    place = locate(output.facts["source"])
    return output.record.timestamp or 0, place[1] if place else 0


def _batched(raws: Iterator[RawRecord]) -> Iterator[list[RawRecord]]:
    while batch := list(itertools.islice(raws, 500)):
        yield batch
