"""Refuses a change of the reading settings that would make the index useless, and lets a harmless one through."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from streamdedup.errors import BrokerError
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.records.registry import RegistryUnavailableError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError
from streamdedup.kafka.records import KafkaRecord, as_record
from streamdedup.model import Document, Reading
from streamdedup.service.browse import Browser
from streamdedup.service.config import AppConfig, shaping_fields
from streamdedup.service.state.checkpoint import Checkpoint, flattened, furthest

log = logging.getLogger(__name__)

_SAMPLED_PARTITIONS, _SAMPLED_OFFSETS = 4, 50


def require_same_fields(cluster: Cluster, config: AppConfig, checkpoints: Sequence[Checkpoint]) -> None:
    """Raises `BrokerError` if these settings would keep copies from meeting what the shards have indexed.

    Settings that differ from the `checkpoints`' are tried on the last records that the app decided. They pass if each
    of those that was judged reads as it did then, as it does when a fallback is added or a wrong field is corrected.
    """
    ours, app_id = shaping_fields(config.feed), config.names.app_id
    stored = next((each.fields for each in checkpoints if each.fields not in (None, ours)), None)
    if stored is None:
        return
    changed = sorted(name for name in stored.keys() | ours.keys() if stored.get(name) != ours.get(name))
    change = "; ".join(f"--{name.replace('_', '-')} was {_shown(stored.get(name))}" for name in changed)
    is_worker = config.service.role == "fingerprint"
    if not is_worker and not any(each.last_number for each in checkpoints):
        return  # Nothing is indexed yet.
    if any((name in stored) != (name in ours) for name in ("scope_field", "key_field")):
        doubt: str | None = "no message would be compared with those that are indexed"
    else:
        doubt = _find_difference(cluster, config, stored, checkpoints)
    if doubt is None or "new-fields" in config.service.recover:
        log.info("going on with other reading settings: %s", change)
        return
    roles = "give both roles the same settings, " if is_worker else ""
    raise BrokerError(
        f"app {app_id} has run with other reading settings ({change}), and with these {doubt}; {roles}change them "
        f"back, or start a new app with --app-id NEW --replaces {app_id}; if the same values have only moved to "
        "another field, start once with --recover new-fields"
    )


def _find_difference(
    cluster: Cluster, config: AppConfig, stored: Mapping[str, Any], checkpoints: Sequence[Checkpoint]
) -> str | None:
    records = _last_decided(cluster, config, checkpoints)
    if not records:
        return "copies might be missed: the input has no decided record left to try them on"
    defaults = {name: getattr(FeedSettings(), name) for name in shaping_fields(config.feed)}
    earlier: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()
    }
    before, after = _read(records, dataclasses.replace(config.feed, **defaults | earlier)), _read(records, config.feed)
    for record, old, new in zip(records, before, after, strict=True):
        if isinstance(old, Document) and _as_compared(old) != _as_compared(new):
            return f"{record.source} reads otherwise than when it was judged, so its copies would pass as unique"
    return None


def _last_decided(cluster: Cluster, config: AppConfig, checkpoints: Sequence[Checkpoint]) -> list[KafkaRecord]:
    browser, inputs = Browser(cluster), cluster.describe(config.topics.inputs)
    reached = flattened(furthest(list(checkpoints), {name: topic.id for name, topic in inputs.items()}))
    decided = [
        (partition, range(held.start, min(held.stop, reached.get(partition, 0)))[-_SAMPLED_OFFSETS:])
        for partition, held in browser.ranges(inputs).items()
    ]
    fullest = sorted(decided, key=lambda each: len(each[1]))[-_SAMPLED_PARTITIONS:]
    return [record for record in map(as_record, browser.scan(dict(fullest))) if record.quirk is None]


def _read(records: list[KafkaRecord], feed: FeedSettings) -> list[Reading]:
    try:
        with RecordReader(feed) as reader:
            return reader.read(records)
    except RegistryUnavailableError as error:
        raise RetriableError(str(error)) from None


def _as_compared(reading: Reading) -> tuple[object, ...] | None:
    if not isinstance(reading, Document):
        return None
    return reading.title, reading.text, reading.scope, reading.more_scopes, reading.key


def _shown(value: object) -> str:
    return "not set" if value is None else ",".join(value) if isinstance(value, list) else str(value)
