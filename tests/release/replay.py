"""Puts the records of an app that an earlier release ran into fresh topics, as if it had run on this broker."""

import base64
import json
from contextlib import closing

from confluent_kafka import TopicCollection

from tests.release.conftest import FIXTURES
from tests.service.app import Running
from tests.support.cluster import headers_of, unique_name

_KEEP_FOREVER = {"retention.ms": "-1", "retention.bytes": "-1", "max.message.bytes": str(4 << 20)}
_SENT_AT = 1_714_554_000_000


class ReplayedApp:
    """Only names, topic ids and the handoff topic's offsets are changed; every other byte is the release's."""

    def __init__(self, cluster, fixture, format=1):
        self.cluster, self.id = cluster, unique_name("app")
        self.input, self.changelog, self.handoff = (
            f"{self.id}-{end}" for end in ("input", "changelog", "fingerprints")
        )
        self.outputs = [f"{self.id}-{end}" for end in ("unique", "duplicate", "dead")]
        saved = self.saved = json.loads((FIXTURES / f"format-{format}" / fixture).read_bytes())
        self._topics = saved["topics"]
        # Old and new have the same length, so the framing around them stays valid.
        self._renamed = {saved["app_id"]: self.id}
        for suffix, topic in self._topics.items():
            partitions = len({record["partition"] for record in topic["records"]})
            name = cluster.create_topic(f"{self.id}-{suffix}", partitions, _KEEP_FOREVER)
            described = cluster.admin.describe_topics(TopicCollection([name]))[name].result(60)
            self._renamed[topic["id"]] = str(described.topic_id)
        for topic in self.outputs:
            cluster.create_topic(topic, 1, _KEEP_FOREVER)
        self.send(record["value"] and base64.b64decode(record["value"]) for record in self._topics["input"]["records"])
        for suffix in self._topics.keys() - {"input"}:
            for record in self._topics[suffix]["records"]:
                value = self._value_of(record)
                cluster.produce(f"{self.id}-{suffix}", [value], key=record["key"], partition=record["partition"])

    def send(self, values):
        self.cluster.produce(self.input, values, key=b"key", timestamp=_SENT_AT, headers=[("trace", b"t-1")])

    def command(self, *flags):
        topics = zip(("--unique-topic", "--duplicate-topic", "--dead-letter-topic"), self.outputs, strict=True)
        connection = "--bootstrap-servers", self.cluster.address, "--app-id", self.id, "--input", self.input
        fields = "--scope-field", "tenant", "--time-field", "time"
        return ["run", *connection, *(word for pair in topics for word in pair), *fields, *flags]

    def start(self, **settings):
        """Runs the service in this process, with the settings of `command`."""
        topics = dict(zip(("unique_topic", "duplicate_topic", "dead_letter_topic"), self.outputs, strict=True))
        app = {"bootstrap_servers": (self.cluster.address,), "app_id": self.id, "inputs": (self.input,)}
        return closing(Running(**app, **topics, scope_field=("tenant",), time_field=("time",), **settings))

    def headers_by_id(self, count):
        """The headers of the outputs, once there are `count` messages. Fails if there are more."""
        messages = self.cluster.read(*self.outputs, at_least=count)
        assert len(messages) == count
        return {headers["dedup-id"]: headers for headers in map(headers_of, messages)}

    def _value_of(self, record):
        value = base64.b64decode(record["value"])
        if record["key"] in ("changes", "forget"):
            return value
        for old, new in self._renamed.items():
            value = value.replace(old.encode(), new.encode())
        return self._with_replayed_offsets(value) if record["key"] == "checkpoint" else value

    def _with_replayed_offsets(self, value):
        """Transaction markers took up offsets in the release's handoff topic, and there are none in ours."""
        checkpoint = json.loads(value)
        offsets = checkpoint.get("topics", {}).get(self.handoff, {}).get("offsets", {})
        for partition, offset in offsets.items():
            records = self._topics["fingerprints"]["records"]
            offsets[partition] = sum(
                each["partition"] == int(partition) and each["offset"] < offset for each in records
            )
        return json.dumps(checkpoint, separators=(",", ":")).encode()
