"""Reads the input's latest records as the service would, to show whether the fields are right."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime

from streamdedup.errors import BrokerError, StreamdedupError
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.rejections import DELETED
from streamdedup.feeds.settings import FeedSettings
from streamdedup.kafka.records import as_record
from streamdedup.model import Document, RawRecord, Rejection
from streamdedup.ops.doctor.needs import Finding
from streamdedup.service.browse import Browser

_SAMPLED = 20
_SHOWN = 3
_REACH = 50  # Offsets from the end of a partition, some of which may be transaction markers.
_EXCERPT = 70


def check_samples(browser: Browser, inputs: Collection[str], feed: FeedSettings) -> Iterator[Finding]:
    for topic in inputs:
        try:
            records = _latest(browser, topic)
        except BrokerError:
            records = []  # The check of the topics says why.
        if records:
            yield from _check_reading(topic, records, feed)
        else:
            yield Finding("warning", topic, "no records to try")


def _latest(browser: Browser, topic: str) -> list[RawRecord]:
    """Returns the latest records of the three fullest partitions, oldest first."""
    ranges = sorted(browser.ranges([topic]).items(), key=lambda each: len(each[1]))
    ends = {partition: offsets[-_REACH:] for partition, offsets in ranges[-3:]}
    records: list[RawRecord] = [as_record(message) for message in browser.scan(ends) if message.value() is not None]
    return sorted(records, key=lambda record: record.timestamp or 0)[-_SAMPLED:]


def _check_reading(topic: str, records: list[RawRecord], feed: FeedSettings) -> Iterator[Finding]:
    try:
        with RecordReader(feed) as reader:
            readings = reader.read(records)
    except StreamdedupError as error:  # Such as a Schema Registry that does not answer.
        yield Finding("problem", topic, str(error))
        return
    yield from (Finding("ok", "fields", line) for line in reader.fields_chosen)
    for record, reading in zip(records[-_SHOWN:], readings[-_SHOWN:], strict=True):
        if isinstance(reading, Document):
            yield from _describe(record.source, reading)
        elif reading.code == DELETED:
            yield Finding("ok", record.source, f"passed on unjudged: {reading.reason}")
        else:
            yield Finding("warning", record.source, f"would be a dead letter ({reading.code}): {reading.reason}")

    dead = [reading for reading in readings if isinstance(reading, Rejection) and reading.code != DELETED]
    if dead and not any(isinstance(reading, Document) for reading in readings):
        yield Finding(
            "problem", topic, f"none of its latest {len(records)} record(s) could be judged: {dead[-1].reason}"
        )
    elif dead:
        yield Finding("warning", topic, f"{len(dead)} of its latest {len(records)} records would be dead letters")


def _describe(source: str, document: Document) -> Iterator[Finding]:
    time = datetime.fromtimestamp(document.time / 1000, UTC).isoformat(" ", "seconds") if document.time else "none"
    scope = f", scope {_excerpt(document.scope)}" if document.scope else ""
    yield Finding("ok", source, f"id {_excerpt(document.id)}, time {time}{scope}")
    yield Finding("ok", "", f"title: {_excerpt(document.title) or '(none)'}")
    yield Finding("ok", "", f"text, {len(document.text):,} characters: {_excerpt(document.text)}")


def _excerpt(text: str) -> str:
    return " ".join(text[:_EXCERPT].split()) + ("…" if len(text) > _EXCERPT else "")
