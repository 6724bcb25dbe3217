"""Gets a group of corrections ready for the owner: finds the records that they would deliver, and checks them.

That can mean reading hours of input, so it is done in a thread of its own while the feed goes on.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from msgspec.structs import replace

from streamdedup.decisions.corrections import Corrected, Correction
from streamdedup.decisions.entries import Query
from streamdedup.engine.engine import Engine
from streamdedup.feeds.reader import RecordReader
from streamdedup.kafka.failures import RefusedError
from streamdedup.kafka.records import KafkaRecord, Positions, as_record
from streamdedup.kafka.topics import is_any_compacted
from streamdedup.model import Document, Reading, Rejection
from streamdedup.service.browse import Browser, OutputRecord, locate
from streamdedup.service.corrections.overwrite import OverwriteGuard
from streamdedup.service.outputs import Outputs, as_text, utf8
from streamdedup.service.runtime import Runtime

_DEFAULT_TOMBSTONE_MS = 86_400_000


@dataclass
class Group:
    """Corrections by offset, each narrowed to one source, and what the owner needs to apply them.

    `refused` says why a correction must not be applied. `records` has the record that a correction is to deliver, or
    None if it needs no delivering. The `guard` has checked those up to a moment ago. The `inherited` were withheld
    by the app that this one replaced, whatever this app's own log says of them.
    """

    corrections: dict[int, Correction]
    guard: OverwriteGuard
    refused: dict[Correction, str] = field(default_factory=dict)
    documents: dict[Correction, Document] = field(default_factory=dict)
    records: dict[Correction, KafkaRecord | None] = field(default_factory=dict)
    inherited: set[Correction] = field(default_factory=set)


def later_version(engine: Engine, record: KafkaRecord, trial: Corrected) -> str | None:
    """A message that was delivered later under the same id is a newer value, in any kind of topic."""
    if record.key is None or trial.entry is None:
        return None
    query = Query(id=trial.entry.verdict.id, scope=trial.entry.scope, verdict="unique", limit=1)
    later = [entry for entry in engine.log.search(query).messages if entry.serial > trial.entry.serial]
    return f"a newer version was delivered from {later[0].source}" if later else None


class Preparation:
    """Makes one `Group`. Its methods block, and raise `BrokerError` for a failure that may pass.

    Records before the `inherited` positions were written by the app that this one replaced. For those, and for any
    that the log has no entry for, only the output topics can tell whether they were withheld.
    """

    def __init__(
        self, runtime: Runtime, engine: Engine, outputs: Outputs, browser: Browser, inherited: Positions
    ) -> None:
        self._runtime, self._engine, self._outputs, self._browser = runtime, engine, outputs, browser
        self._topics, self._inherited = runtime.config.topics, inherited

    def prepare(self, asked: Mapping[int, Correction], reader: RecordReader) -> Group:
        """The group's guard goes on using the `reader`."""
        # 1. Try them, to learn which message each one means.
        trials = self._engine.correct(list(asked.values())).corrected
        narrowed = [
            replace(each.correction, source=each.entry.source) if each.entry else each.correction for each in trials
        ]
        unlogged = {each for each, trial in zip(narrowed, trials, strict=True) if trial.entry is None}
        group = Group(dict(zip(asked, narrowed, strict=True)), OverwriteGuard(self._browser, reader, (), False))
        # A seeded message has no record to deliver.
        group.records = {each: None for each in narrowed if each.source and locate(each.source) is None}
        # An id that is unknown now stays refused, even if the feed brings it before the group commits.
        group.refused = {
            each.correction: each.problem
            for each in trials
            if each.problem and not each.entry and not each.correction.source
        }
        group.inherited = {each for each in narrowed if each.verdict == "unique" and self._is_inherited(each)}
        wanted = {
            each
            for each, trial in zip(narrowed, trials, strict=True)
            if locate(each.source) and (trial.deliver or trial.problem or each in group.inherited)
            if trial.entry is None or trial.entry.verdict.verdict != "dead-letter"
        }
        if not wanted:
            return group

        # 2. Fetch the records that are to be delivered, or whose text the log lacks. Then try again with those.
        try:
            found = self._find_in_input(wanted, group, reader)
            releases = {}
            for trial in self._engine.correct(narrowed, group.documents).corrected:
                each = trial.correction
                may_deliver = trial.deliver or (trial.changed and each in group.inherited)
                is_unfound = each.verdict == "unique" and trial.problem and each not in found
                if each in wanted and (may_deliver or is_unfound):
                    releases[each] = replace(trial, entry=None) if each in unlogged else trial

            # 3. See that each may be delivered.
            if releases:
                self._check(releases, {each: found[each] for each in releases if each in found}, group, reader)
        except RefusedError as refusal:
            group.refused |= dict.fromkeys(wanted, f"{refusal}, and Read on the output topics")
        return group

    def _is_inherited(self, correction: Correction) -> bool:
        place = locate(correction.source)
        return place is not None and place.offset < self._inherited.get((place.topic, place.partition), 0)

    def _find_in_input(
        self, wanted: set[Correction], group: Group, reader: RecordReader
    ) -> dict[Correction, KafkaRecord]:
        places = {place for each in wanted if (place := locate(each.source)) and place.topic in self._topics.inputs}
        by_source = {record.source: record for record in map(as_record, self._browser.pick(places)) if not record.quirk}
        found = {}
        for correction in wanted:
            # In an input that was created anew, another message lies at that place.
            if (record := by_source.get(correction.source)) and (document := _read(reader, record, correction)):
                found[correction], group.documents[correction] = record, document
        return found

    def _check(
        self,
        releases: Mapping[Correction, Corrected],
        found: dict[Correction, KafkaRecord],
        group: Group,
        reader: RecordReader,
    ) -> None:
        """Refuses each release whose record cannot be found, would undo something, or would not fit."""
        topics, expired = self._topics, releases.keys() - found.keys()
        unsure = expired | {each for each, trial in releases.items() if not trial.entry or each in group.inherited}
        withheld = self._find_duplicates(unsure)
        for correction in expired & withheld.keys():
            if record := _forwarded(withheld[correction]):
                found[correction] = record
                if document := _read(reader, record, correction):
                    group.documents[correction] = document

        unique = self._runtime.layout.outputs[topics.unique_topic]
        keys_are_unique = unique.needs_keys or is_any_compacted(self._runtime.cluster, self._runtime.layout.inputs)
        guard = group.guard = OverwriteGuard(self._browser, reader, found.values(), keys_are_unique)
        guard.check_input()
        delivered = self._read_unique(unsure, list(found.values()), guard) if unsure or unique.needs_keys else set()
        guard.check_input()  # Again, so that little is left for the owner's own thread to read.

        for correction, trial in releases.items():
            record = found.get(correction)
            if correction in delivered:
                group.records[correction] = None
            elif record is None:
                group.refused[correction] = trial.problem or "Kafka no longer has its record; send the message again"
            elif correction in unsure and correction not in withheld:
                group.refused[correction] = f"it is not among the duplicates in {topics.duplicate_topic}"
            elif problem := guard.superseded.get(record.source) or later_version(self._engine, record, trial):
                group.refused[correction] = f"delivering it would undo what came after it: {problem}"
            elif correction in expired and unique.needs_keys and self._has_outlived_tombstones(record):
                group.refused[correction] = "its key may have been deleted since, and the input is too short to tell"
            else:
                self._shape(correction, record, group)

    def _find_duplicates(self, wanted: set[Correction]) -> dict[Correction, OutputRecord]:
        by_name = {_name_of(correction): correction for correction in wanted}
        outputs = self._browser.outputs([self._topics.duplicate_topic]) if wanted else ()
        duplicates = (output for output in outputs if output.dedup["verdict"] == "duplicate")
        return {correction: output for output in duplicates if (correction := _named_by(output, by_name))}

    def _read_unique(
        self, unsure: set[Correction], records: list[KafkaRecord], guard: OverwriteGuard
    ) -> set[Correction]:
        """Shows the unique topic to the guard, and returns those of the `unsure` messages that are in it."""
        oldest = min((record.timestamp or 0 for record in records), default=0)
        since = None if unsure else datetime.fromtimestamp(min(oldest, self._runtime.clock.now_ms()) / 1000, UTC)
        by_name, delivered = {_name_of(correction): correction for correction in unsure}, set()
        try:
            for output in self._browser.outputs([self._topics.unique_topic], since):
                guard.check_output(output)
                if output.dedup["verdict"] == "unique" and (correction := _named_by(output, by_name)):
                    delivered.add(correction)
        except RefusedError:
            if unsure:  # Otherwise the input has shown all that is newer, in the partition that the key belongs to.
                raise
        return delivered

    def _has_outlived_tombstones(self, record: KafkaRecord) -> bool:
        name = self._topics.unique_topic
        kept_ms = int(self._runtime.cluster.configs([name])[name].get("delete.retention.ms", _DEFAULT_TOMBSTONE_MS))
        return (record.timestamp or 0) < self._runtime.clock.now_ms() - kept_ms

    def _shape(self, correction: Correction, record: KafkaRecord, group: Group) -> None:
        """Gives the record the value that it is to be written with, or refuses one that the output would."""
        document = group.documents.get(correction)
        if document and record.quirk is None and self._runtime.config.feed.emit == "text":
            record = as_text(record, document)
        records = [record]
        readings: list[Reading] = [Document(correction.id, "", scope=correction.scope)]
        self._outputs.screen(records, readings)
        group.records[correction] = records[0]
        if isinstance(readings[0], Rejection):
            group.refused[correction] = f"{self._topics.unique_topic} would refuse its record: {readings[0].reason}"


def _read(reader: RecordReader, record: KafkaRecord, correction: Correction) -> Document | None:
    """Returns the record's document in the correction's scope, unless it is not the message that is meant."""
    (reading,) = reader.read([record])
    documents = reading.in_each_scope() if isinstance(reading, Document) else []
    wanted = utf8(correction.id), utf8(correction.scope)
    return next((each for each in documents if (utf8(each.id), utf8(each.scope)) == wanted), None)


def _forwarded(output: OutputRecord) -> KafkaRecord | None:
    """Returns the input record that a duplicate stands for, with the value that it was written with."""
    dedup = {name: value for name, value in output.dedup.items() if name != "emit"}
    record = dataclasses.replace(output, dedup=dedup).as_input()
    return record and (replace(record, quirk="text") if "emit" in output.dedup else record)


def _name_of(correction: Correction) -> tuple[str, str, str]:
    return correction.source, utf8(correction.id).decode(), utf8(correction.scope).decode()


def _named_by(output: OutputRecord, by_name: Mapping[tuple[str, str, str], Correction]) -> Correction | None:
    dedup = output.dedup
    if "story" in dedup:
        return by_name.get((dedup["source"], dedup["id"], dedup.get("scope", "")))
    # An output with no story was written before there was a header for the scope.
    return next((each for name, each in by_name.items() if name[:2] == (dedup["source"], dedup["id"])), None)
