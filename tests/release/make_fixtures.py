"""Makes `fixtures/` with the first release, commit 9d29a73. The fixtures are frozen: this is the record of how.

    cd CHECKOUT_OF_THE_RELEASE && PYTHONPATH=. python PATH/TO/make_fixtures.py HOST:PORT

All text is made up. The imports are the release's own, so this does not run on today's code.
"""

import base64
import json
import random
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import interface
import msgspec
from confluent_kafka import TopicCollection

import streamdedup
from streamdedup import Deduplicator, Document, MatchSettings
from streamdedup.text import lexicon
from tests.support.cluster import Cluster, headers_of, unique_name
from tests.support.process import Process, run_command
from tests.support.waiting import free_port

FIXTURES = Path(__file__).with_name("fixtures")
START = 1_714_550_400_000
FEED_FLAGS = ("--scope-field", "tenant", "--time-field", "time")
WRITTEN = [
    ("柳溪大橋今日通車", "柳溪大橋全長３５００米，總投資十二億元，不收過橋費。我国同类桥梁中，它的跨度排名第三。" * 3),
    ("Dam reopens | Upland Post", "The dam reopened after 11 months. Repairs cost $4.2 mln, the U.S. firm said. " * 6),
    ("", "Плотина снова открыта (фото) เขื่อน 🎣"),
    ("", "RT @marlow: Ferry 7 is not sailing today https://example.org/f?utm_source=x #harbour (5 min ago)"),
]


def prose(rng, words):
    return " ".join("".join(rng.choices("bcfghjklmpqruvwxz", k=rng.randint(4, 7))) for _ in range(words))


def chinese(rng, characters):
    return "".join(chr(rng.randrange(0x5440, 0x5540)) for _ in range(characters))


def made_up_feed():
    """Two halves of twelve unlike messages. One holds every word of the lexicon."""
    rng = random.Random(1)
    listed = [*lexicon.ROLES.values(), lexicon.SAME_WORDS, *lexicon.SAME_PAIRS, lexicon.NUMBER_WORDS]
    every_word = " ".join(" ".join([*listed, lexicon.ORDINAL_WORDS]).split())
    texts = []
    for _ in range(4):
        texts.append((prose(rng, 6), ". ".join(prose(rng, 12) for _ in range(14))))
        texts.append((chinese(rng, 12), "。".join(chinese(rng, 25) for _ in range(16))))
        texts += [("", prose(rng, 9)), ("", chinese(rng, 20)), ("", prose(rng, 30))]
    texts = [*WRITTEN[:2], *texts[:19], *WRITTEN[2:], ("", every_word)]
    return [
        {"id": f"m{n}", "title": title, "text": text, "tenant": ("north", "centre")[n % 2], "time": START + n * 60_000}
        for n, (title, text) in enumerate(texts)
    ]


def make_state(method, feed, directory):
    """The first half's postings are filed in RocksDB's buckets, and the second half's are not yet."""
    documents = [Document(m["id"], m["text"], m["title"], m["time"], m["tenant"], f"feed:{m['id']}") for m in feed]
    with Deduplicator(directory / method, MatchSettings(method=method)) as dedup:
        verdicts = dedup.check_many(documents[:12])
        dedup._index.file_recent()
        verdicts += dedup.check_many(documents[12:])
    assert not any(verdict.is_duplicate for verdict in verdicts)

    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
        return None if Path(member.name).name.startswith("LOG") else member

    with tarfile.open(FIXTURES / f"state-{method}.tar.xz", "w:xz") as archive:
        archive.add(directory / method, "state", filter=anonymous)
    return {verdict.id: verdict.fingerprint for verdict in verdicts}


class App:
    def __init__(self, cluster, directory):
        self.cluster, self.directory, self.id = cluster, directory, unique_name("app")
        self.input = cluster.create_topic(f"{self.id}-input", 1, {"retention.ms": "-1"})
        self.outputs = [f"{self.id}-{name}" for name in ("unique", "duplicate", "dead")]
        self.connection = ["--bootstrap-servers", cluster.address, "--app-id", self.id]

    def send(self, values, timestamp=START + 3_600_000):
        self.cluster.produce(self.input, values, key=b"key", timestamp=timestamp, headers=[("trace", b"t-1")])

    @contextmanager
    def running(self, *flags):
        port = free_port()
        topics = zip(("--unique-topic", "--duplicate-topic", "--dead-letter-topic"), self.outputs, strict=True)
        arguments = ["run", *self.connection, "--input", self.input, *(word for pair in topics for word in pair)]
        arguments += [*FEED_FLAGS, "--metrics-host", "127.0.0.1", "--metrics-port", port, "--upkeep-interval", "1h"]
        process = Process([*arguments, *flags], self.directory / f"{port}.log", port)
        try:
            yield process
            assert process.stop() == 0
        finally:
            process.kill()

    def save(self, name, *suffixes):
        """Writes the committed records of the input and of these topics, and the ids that they mention."""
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
        write(name, {"app_id": self.id, "topics": topics})


def make_single_app(app, feed):
    """Decides each half of the feed, with a `forget` between. Returns what the process showed of itself."""
    with app.running() as process:
        app.send(feed[:12])
        app.cluster.read(*app.outputs, at_least=12)
        assert run_command("forget", "m2", *app.connection).returncode == 0
        app.send(feed[12:])
        app.cluster.read(*app.outputs, at_least=24)
        app.save("single-app.json", "changelog")

        longer = feed[7]["text"] + ". " + ". ".join(prose(random.Random(n), 12) for n in range(14))
        app.send([feed[0] | {"id": "copy"}, feed[7] | {"id": "update", "text": longer}, b"{broken"])
        headers = {headers_of(m)["dedup-id"]: list(headers_of(m)) for m in app.cluster.read(*app.outputs, at_least=27)}
        broken = next(names for names in headers.values() if "dedup-code" in names)
        return {
            "headers": {"unique": headers["m0"], "copy": headers["copy"], "update": headers["update"], "dead": broken},
            "update": longer,
            "metrics": interface.metrics(process.get("/metrics")[1]),
            "status": list(json.loads(process.get("/status.json")[1])),
        }


def make_sharded_app(app, feed):
    """The shards decide the first half. The second half, a dead letter and a tombstone wait in the handoff topic."""
    with app.running("--role", "fingerprint", "--shards", "2"):
        with app.running("--role", "decide", "--shards", "2"):
            app.send(feed[:12])
            app.cluster.read(*app.outputs, at_least=12)
        app.send([*feed[12:], b"{broken", None])
        app.cluster.read(f"{app.id}-fingerprints", at_least=26)
    app.save("sharded-app.json", "changelog", "fingerprints")


def write(name, value):
    (FIXTURES / name).write_bytes(msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n")


def main():
    cluster, feed = Cluster(sys.argv[1]), made_up_feed()
    (FIXTURES / "feed.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(feed))
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        methods = ("hybrid", "simhash", "sentences", "exact")
        fingerprints = {method: make_state(method, feed, directory) for method in methods}
        single, sharded = App(cluster, directory), App(cluster, directory)
        shown = make_single_app(single, feed)
        make_sharded_app(sharded, feed)
        for app in (single, sharded):
            cluster.delete_topics(app.id)
    with Deduplicator() as dedup:
        stats = dedup.stats()._fields
    library = {"names": streamdedup.__all__, "signatures": interface.signatures(), "stats": stats}
    library["simhash"] = [f"{streamdedup.simhash(message['text']):x}" for message in feed]
    line = json.loads(run_command("scan", FIXTURES / "feed.jsonl").stdout.splitlines()[0])
    commands = {"flags": interface.flags(), "scan line": list(line)}
    write("interface.json", {**library, **commands, **shown, "digests": interface.digests(), "prints": fingerprints})


if __name__ == "__main__":
    main()
