"""Makes `fixtures/format-2/` with the release that wrote that format, commit fd64963. The fixtures are frozen.

    cd CHECKOUT_OF_THE_RELEASE && PYTHONPATH=. python PATH/TO/make_fixtures.py HOST:PORT

All text is made up. The imports are the release's own. That commit has the script which made the other fixtures.
"""

import base64
import json
import random
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import msgspec
from confluent_kafka import TopicCollection

import streamdedup
from streamdedup import Document, MatchSettings, StorySettings
from streamdedup.engine.engine import Engine
from tests.support.cluster import Cluster, headers_of, unique_name
from tests.support.made_up import prose, words
from tests.support.process import Process, run_command
from tests.support.waiting import free_port

FIXTURES = Path(__file__).with_name("fixtures") / "format-2"
METHODS = ("hybrid", "simhash", "sentences", "exact", "url")
SENT_AT = 1_714_554_000_000
FLAGS = ("--scope-field", "tenant", "--time-field", "time", "--stories", "events")


def report(name, time):
    """An article that shares its key words with the other reports of one event, and no sentence."""
    rng, key_words = random.Random(name), words(random.Random("event"), 14)
    text = key_words * 3 + words(rng, 70)
    rng.shuffle(text)
    title = " ".join(rng.sample(key_words[:7], 6))
    return {"id": name, "title": title, "text": " ".join(text), "tenant": "north", "time": time}


def made_up_feed():
    """Format 1's feed, then a developing story with reprints, two edited copies, and two reports of one event."""
    feed = [json.loads(line) for line in (FIXTURES.parent / "feed.jsonl").read_bytes().splitlines()]
    developing = Path(streamdedup.__file__).with_name("demo") / "developing.jsonl"
    for message in map(json.loads, developing.read_bytes().splitlines()):
        feed.append({name: message[name] for name in ("id", "title", "text", "site")} | {"tenant": "north"})
    feed.append(feed[2] | {"id": "edited", "text": f"{feed[2]['text']}. {prose(random.Random(2), 3)}"})
    feed.append(feed[3] | {"id": "edited-zh", "text": feed[3]["text"] + "。（来源：柳溪日报）"})
    feed += [report("event-1", 0), report("event-2", 0)]
    for number, message in enumerate(feed):
        message["time"] = feed[0]["time"] + number * 60_000
        message["url"] = f"https://{message.pop('site', 'upland-post.example')}/{message['id']}"
    return feed


def as_document(message):
    fields = [message[name] for name in ("id", "text", "title", "time", "tenant")]
    return Document(*fields, f"feed:{message['id']}", message["url"].split("/")[2], message["url"])


def make_state(method, feed, later, directory):
    """The first half's postings are in RocksDB's buckets, and the second half's are not yet."""
    stories = StorySettings("events", keeps_records=True, keeps_titles=True)
    verdicts = []
    with Engine(directory / method, MatchSettings(method=method), stories=stories) as engine:
        for half in (feed[:12], feed[12:]):
            if verdicts:
                engine.index._start_flush()
                engine.flush()
            decision = engine.decide(engine.prepare(list(map(as_document, half))))
            engine.apply(decision.changes)
            verdicts += decision.verdicts
        assert engine.index.head.flushed
        (asked,) = engine.query([as_document(later)])
        records = [json.loads(record) for record in engine.stories()]

    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
        return None if Path(member.name).name.startswith("LOG") else member

    with tarfile.open(FIXTURES / f"state-{method}.tar.xz", "w:xz") as archive:
        archive.add(directory / method, "state", filter=anonymous)
    return {
        "verdicts": {each.id: [each.duplicate_of, each.story, each.version] for each in verdicts},
        "later story": asked.story,
        "stories": {record["story"]: [record["messages"], record["outlets"], record["title"]] for record in records},
    }


class App:
    def __init__(self, cluster, directory):
        self.cluster, self.directory, self.id = cluster, directory, unique_name("app")
        self.input = cluster.create_topic(f"{self.id}-input", 1, {"retention.ms": "-1"})
        self.outputs = [f"{self.id}-{name}" for name in ("unique", "duplicate", "dead")]
        for topic in self.outputs:
            cluster.create_topic(topic, 1, {"retention.ms": "-1"})
        topics = zip(("--unique-topic", "--duplicate-topic", "--dead-letter-topic"), self.outputs, strict=True)
        self.connection = ["--bootstrap-servers", cluster.address, "--app-id", self.id, "--input", self.input]
        self.connection += [word for pair in topics for word in pair]

    def send(self, values):
        self.cluster.produce(self.input, values, key=b"key", timestamp=SENT_AT, headers=[("trace", b"t-1")])

    @contextmanager
    def running(self, *flags):
        port = free_port()
        arguments = ["run", *self.connection, *FLAGS, "--story-topic", f"{self.id}-stories", "--upkeep-interval", "1h"]
        process = Process([*arguments, "--metrics-port", port, *flags], self.directory / f"{port}.log", port)
        try:
            yield process
            assert process.stop() == 0
        finally:
            process.kill()

    def save(self, name, *suffixes):
        """Writes the committed records of the input and of these topics, the verdicts, and the stories' counts."""
        topics = {}
        for suffix in ("input", *suffixes):
            topic = f"{self.id}-{suffix}"
            described = self.cluster.admin.describe_topics(TopicCollection([topic]))[topic].result(60)
            records = [
                {
                    "partition": each.partition(),
                    "offset": each.offset(),
                    "key": each.key() and each.key().decode(),
                    "value": each.value() and base64.b64encode(each.value()).decode(),
                }
                for each in self.cluster.stream(topic)
            ]
            topics[suffix] = {"id": str(described.topic_id), "records": records}
        verdicts = {
            headers["dedup-id"]: [headers.get("dedup-duplicate-of"), headers.get("dedup-story")]
            for headers in map(headers_of, self.cluster.stream(*self.outputs))
        }
        records = [json.loads(each.value()) for each in self.cluster.stream(f"{self.id}-stories")]
        stories = {record["story"]: record["messages"] for record in records}
        write(name, {"app_id": self.id, "topics": topics, "verdicts": verdicts, "stories": stories})


def make_single_app(app, feed):
    """Decides each half of the feed, with a `forget` between."""
    with app.running():
        app.send(feed[:12])
        app.cluster.read(*app.outputs, at_least=12)
        assert run_command("forget", "m4", *app.connection).returncode == 0
        app.send(feed[12:])
        app.cluster.read(*app.outputs, at_least=len(feed))
    app.save("single-app.json", "changelog")


def make_sharded_app(app, feed):
    """The shards decide the first twelve. The rest, a dead letter and a tombstone wait in the handoff topic."""
    with app.running("--role", "fingerprint", "--shards", "2"):
        with app.running("--role", "decide", "--shards", "2"):
            app.send(feed[:12])
            app.cluster.read(*app.outputs, at_least=12)
        app.send([*feed[12:], b"{broken", None])
        app.cluster.read(f"{app.id}-fingerprints", at_least=len(feed) + 2)
    app.save("sharded-app.json", "changelog", "fingerprints")


def write(name, value):
    (FIXTURES / name).write_bytes(msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n")


def main():
    cluster, feed = Cluster(sys.argv[1]), made_up_feed()
    later = report("event-3", feed[-1]["time"] + 60_000) | {"url": "https://later.example/event-3"}
    (FIXTURES / "feed.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(feed))
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        states = {method: make_state(method, feed, later, directory) for method in METHODS}
        (FIXTURES / "states.json").write_bytes(msgspec.json.encode({"later": later, **states}) + b"\n")
        for make in (make_single_app, make_sharded_app):
            app = App(cluster, directory)
            make(app, feed)
            cluster.delete_topics(app.id)


if __name__ == "__main__":
    main()
