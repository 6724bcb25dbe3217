"""The catalogue of metrics. Every label has a small set of values, and the feed updates them once a batch."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import ArrayLike
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from streamdedup.feeds.rejections import CODES, DELETED
from streamdedup.model import Outcome, Verdict

State = Literal["starting", "restoring", "standby", "owner", "fingerprinting"]
Stage = Literal["consume", "read", "fingerprint", "decide", "produce", "commit", "apply", "restore"]
Irregularity = Literal["late", "out-of-order", "future", "unreadable"]
Route = Literal["check", "stories", "documents", "messages", "corrections", "console", "other"]

# The reader's codes, and those that only a topic can cause.
DEAD_LETTER_CODES = (*(code for code in CODES if code != DELETED), "bad-headers", "no-key")

_DELAYS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 21_600, 86_400)
_SIMILARITIES = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.99, 1)
_API_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

# An input pattern can match any number of topics. The rest share a label that no topic can have.
MOST_TOPICS = 200
OTHER_TOPICS = "(other)"


class Description(NamedTuple):
    """One row of the manual's table of metrics."""

    name: str
    kind: str
    labels: tuple[str, ...]
    meaning: str


class BatchHistogram(Collector):
    """A histogram that takes a whole batch in one call."""

    def __init__(self, name: str, meaning: str, bounds: Sequence[float]) -> None:
        self._name, self._meaning = name, meaning
        self._bounds = np.array([*bounds, np.inf])
        self._totals = (np.zeros(len(self._bounds), np.int64), 0.0)

    def observe(self, values: ArrayLike) -> None:
        """Adds a batch of values. For one thread at a time. A scrape sees all of the batch or none."""
        batch = np.asarray(values, np.float64)
        counts, total = self._totals
        added = np.bincount(np.searchsorted(self._bounds, batch), minlength=len(counts))
        self._totals = (counts + added, total + float(batch.sum()))

    def collect(self) -> Iterator[HistogramMetricFamily]:
        counts, total = self._totals
        buckets = list(zip(map(floatToGoString, self._bounds), counts.cumsum().tolist(), strict=True))
        yield HistogramMetricFamily(self._name, self._meaning, buckets=buckets, sum_value=total)


class Metrics:
    """One process's metrics, in a registry of their own. `catalogue` describes them."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self.catalogue: list[Description] = []
        self._topics: set[str] = set()
        ProcessCollector(registry=self.registry)
        counter, gauge, histogram = self._counter, self._gauge, self._histogram

        self.messages = counter("messages", "Messages committed to an output.", verdict=get_args(Outcome))
        self.input_messages = counter(
            "input_messages", "The same messages, by the topic that they came from.", topic=(), verdict=()
        )
        self.updates = counter("updates", "Unique messages that extend or correct an earlier one.")
        self.dead_letters = counter("dead_letters", "Dead letters committed.", reason=DEAD_LETTER_CODES)
        self.fingerprinted = counter("fingerprinted", "Messages that a fingerprint worker passed on to the shards.")
        self.irregular_times = counter(
            "irregular_times",
            "Messages with an unusual time. They are judged all the same.",
            kind=get_args(Irregularity),
        )
        self.similarity = histogram(
            "similarity_ratio", "Similarity to the closest earlier message, where one came close.", _SIMILARITIES
        )

        self.stories = counter("stories", "Stories opened: messages that were the first of theirs.")
        self.story_versions = counter("story_versions", "Unique messages that joined an earlier story.")
        self.story_records = counter(
            "story_records", "Records and tombstones sent to the story topic.", change=("written", "ended")
        )

        self.lag = gauge("lag_messages", "Offsets between the last commit and the end of the input.", "shard")
        self.delay = histogram("delay_seconds", "From a message's Kafka timestamp to its commit.", _DELAYS)
        self.stage_seconds = counter("stage_seconds", "Time spent in each stage.", stage=get_args(Stage))
        self.transactions = counter("transactions", "Kafka transactions ended.", outcome=("committed", "aborted"))
        self.last_commit = gauge("last_commit_timestamp_seconds", "When this process last committed; 0 if never.")
        self.broker_errors = counter("broker_errors", "Kafka errors that were met with a retry.")

        self.state = gauge("state", "1 for what the process is doing for a shard, else 0.", "shard", "state")
        self.blocked = gauge("blocked", "1 while anything holds the feed up, else 0.")
        self.restore_remaining = gauge("restore_remaining_records", "Changelog offsets not yet applied.", "shard")
        self.restored = counter("restored_records", "Changelog records applied by a restore or a standby.")

        self.documents = gauge("index_documents", "Documents in the index.", "shard")
        self.disk_bytes = gauge("index_disk_bytes", "Size of the index on disk.", "shard")
        self.memory_bytes = gauge("index_memory_bytes", "Memory that the index's caches and buffers hold.", "shard")
        self.candidates = counter("candidates", "Earlier documents that look-ups turned up.")
        self.full_buckets = counter("full_buckets", "Full index buckets that look-ups met.")

        self.corrections = gauge("corrections", "Corrections stored, confirmations included.")
        self.corrections_right = gauge(
            "corrections_right_ratio", "Cross-validated share right, `with` and `without` them.", "corrections"
        )

        self.api_requests = counter("api_requests", "Requests that the API replied to.", route=(), status=())
        meaning = "From a request's headers to the API's reply."
        name = self._describe("api_request_seconds", "histogram", (), meaning)
        self.api_seconds = Histogram(name, meaning, buckets=_API_SECONDS, registry=self.registry)

        self.info = gauge("info", "Always 1; the labels describe the process.", "version", "app_id", "role", "method")

    def observe_delays(self, timestamps: Sequence[int], now: float) -> None:
        """Records how long ago each message was stamped.

        For one thread at a time. `timestamps` are in milliseconds, and those that are not positive are missing.
        """
        seconds = np.asarray(timestamps, np.float64) / 1000
        self.delay.observe(np.maximum(now - seconds[seconds > 0], 0))

    def count_findings(self, verdicts: Sequence[Verdict]) -> None:
        """Counts similarities, updates and stories. For one thread at a time."""
        self.similarity.observe([verdict.similarity for verdict in verdicts if verdict.similarity is not None])
        self.updates.inc(len([verdict for verdict in verdicts if verdict.updates is not None]))
        versions = [verdict.version for verdict in verdicts if verdict.verdict == "unique" and verdict.version]
        opened = versions.count(1)
        self.stories.inc(opened)
        self.story_versions.inc(len(versions) - opened)

    def count_inputs(self, topics: Iterable[str], outcomes: Iterable[Outcome]) -> None:
        """Counts messages by input topic. For one thread at a time. `topics` is empty, or pairs up with `outcomes`."""
        for (topic, outcome), count in collections.Counter(zip(topics, outcomes, strict=False)).items():
            if len(self._topics) < MOST_TOPICS:
                self._topics.add(topic)
            self.input_messages.labels(topic if topic in self._topics else OTHER_TOPICS, outcome).inc(count)

    def count_story_records(self, records: Sequence[tuple[str, bytes | None]]) -> None:
        ended = [value for _, value in records].count(None)
        self.story_records.labels("ended").inc(ended)
        self.story_records.labels("written").inc(len(records) - ended)

    def _describe(self, name: str, kind: str, labels: Iterable[str], meaning: str) -> str:
        """Adds a metric to the catalogue, and returns its full name."""
        self.catalogue.append(Description(f"streamdedup_{name}", kind, tuple(labels), meaning))
        return self.catalogue[-1].name

    def _counter(self, name: str, meaning: str, **labels: Iterable[str]) -> Counter:
        """Registers a counter.

        `labels` gives the values that are known beforehand. They start at 0, so `rate` sees the first increase.
        """
        full_name = self._describe(f"{name}_total", "counter", labels, meaning)
        counter = Counter(full_name, meaning, labels, registry=self.registry)
        if labels:
            for values in itertools.product(*labels.values()):
                counter.labels(*values)
        return counter

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(self._describe(name, "gauge", labels, meaning), meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, bounds: Sequence[float]) -> BatchHistogram:
        histogram = BatchHistogram(self._describe(name, "histogram", (), meaning), meaning, bounds)
        self.registry.register(histogram)
        return histogram
