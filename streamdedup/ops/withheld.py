"""Finds the one duplicate that `release` is asked for, and reads it again as the service did."""

from collections import deque
from dataclasses import dataclass
from datetime import datetime

from streamdedup.errors import InputError
from streamdedup.feeds.reader import RecordReader
from streamdedup.model import Document, Rejection
from streamdedup.monitor.logs import printable
from streamdedup.ops.browse import Browser, OutputRecord
from streamdedup.service.input.records import KafkaRecord
from streamdedup.service.settings import TopicSettings

_MOST_LISTED = 5


@dataclass(frozen=True)
class Request:
    """Which message is meant. `name` is its id or its source; the others narrow an id that is ambiguous."""

    name: str
    scope: str | None = None
    source: str | None = None
    since: datetime | None = None


@dataclass(frozen=True)
class WithheldFinder:
    """Its methods block while they read topics, and raise `InputError` with what the operator should do."""

    browser: Browser
    topics: TopicSettings
    reader: RecordReader

    def find(self, request: Request) -> tuple[OutputRecord, bool]:
        """Returns the duplicate, and whether the unique topic shows that it was released."""
        sources: set[str] = set()
        examples: deque[OutputRecord] = deque(maxlen=_MOST_LISTED)
        was_released = False
        other: OutputRecord | None = None
        for output in self.browser.outputs(self.topics.outputs, request.since):
            if not self._is_named(output, request):
                continue
            # A released record stands for its duplicate too, which may have passed retention.
            if output.dedup["verdict"] != "duplicate" and "released" not in output.dedup:
                other = output
                continue
            was_released = was_released or "released" in output.dedup
            if output.dedup["source"] not in sources:
                sources.add(output.dedup["source"])
                examples.append(output)
        if not sources:
            raise InputError(printable(self._why_not_found(request, other)))
        if len(sources) > 1:
            choices = ", ".join(map(self._as_choice, examples)) + (", ..." if len(sources) > len(examples) else "")
            problem = f"{len(sources):,} duplicates have the id {request.name!r}"
            raise InputError(printable(f"{problem}; choose one with --scope or --source: {choices}"))
        return examples[0], was_released

    def read(self, withheld: OutputRecord) -> tuple[KafkaRecord, Document]:
        """Refuses settings that read it otherwise than the service did: it would be indexed as something else."""
        record = self.browser.input_of(withheld, self.topics.inputs)
        if record is None:
            raise InputError(
                f"the duplicate at {withheld.record.source} has no value, "
                f"and the input no longer has one at {withheld.dedup['source']}"
            )
        (reading,) = self.reader.read([record])
        scope = self._scope(withheld)
        if isinstance(reading, Rejection):
            difference = f"cannot be read ({reading.reason})"
        elif not _is_in_header(reading.id, withheld.dedup["id"]):
            difference = f"has the id {reading.id!r}, not {withheld.dedup['id']!r}"
        elif not _is_in_header(reading.scope, scope):
            difference = f"has the scope {reading.scope!r}, not {scope!r}"
        else:
            return record, reading
        raise InputError(printable(f"with these settings, {record.source} {difference}; give the ones that `run` has"))

    def _is_named(self, output: OutputRecord, request: Request) -> bool:
        dedup = output.dedup
        if request.name not in (dedup["id"], dedup["source"]) or request.source not in (None, dedup["source"]):
            return False
        if output.origin is None or output.origin.topic not in self.topics.inputs:  # Apps may share their outputs.
            return False
        return request.scope is None or request.scope == self._scope(output)

    def _scope(self, output: OutputRecord) -> str:
        """Returns an output's scope.

        The first release wrote no headers for the scope and the story, so its records are read again.
        """
        if "scope" in output.dedup or "story" in output.dedup:
            return output.dedup.get("scope", "")
        record = self.browser.input_of(output, self.topics.inputs)
        reading = self.reader.read([record])[0] if record else None
        return reading.scope if isinstance(reading, Document) else ""

    def _as_choice(self, duplicate: OutputRecord) -> str:
        scope = self._scope(duplicate)
        return f"{duplicate.dedup['source']} (scope {scope})" if scope else duplicate.dedup["source"]

    def _why_not_found(self, request: Request, other: OutputRecord | None) -> str:
        if other is None:
            narrowed = " that match these options" if request != Request(request.name) else ""
            return f"{request.name!r} is not among the duplicates in {self.topics.duplicate_topic}{narrowed}"
        if other.dedup["verdict"] == "dead-letter":
            return f"{request.name!r} is a dead letter, not a duplicate; send it back with `streamdedup redrive --id`"
        return f"{request.name!r} was not withheld: it is at {other.record.source}"


def _is_in_header(text: str, header: str) -> bool:
    """Says whether the header stands for `text`.

    A header cannot hold a lone surrogate, and has a question mark in its place.
    """
    return header in (text, text.encode("utf-8", "replace").decode())
