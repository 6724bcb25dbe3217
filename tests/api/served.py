"""The API over real indexes, with no Kafka."""

import http.client
import itertools
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streamdedup.api.history import History
from streamdedup.api.limits import ApiLimits
from streamdedup.api.server import ApiServer
from streamdedup.api.settings import ApiSettings
from streamdedup.api.shards import Shards, StoredShard
from streamdedup.demo.samples import developing_story, sample_feed
from streamdedup.engine.engine import Engine
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, RawRecord
from streamdedup.monitor.monitor import Monitor
from streamdedup.monitor.settings import MonitorSettings

SAMPLES = {message["id"]: message for message in [*sample_feed(), *developing_story()]}
TOKEN = "a-token-for-the-tests"
MARKUP = "<img src=x onerror=\"document.title='run'\"><b>大桥</b> &amp;"
WRITE_TOKEN = "a-token-that-may-write"
WRITER = {"Authorization": f"Bearer {WRITE_TOKEN}"}
JSON = {"Content-Type": "application/json"}


class Reply(NamedTuple):
    status: int
    body: Any
    headers: http.client.HTTPMessage

    @property
    def refusal(self):
        return self.status, self.body["error"]


def ask(port, path, body=None, headers=None, method=None):
    """`body` is sent as JSON unless it is bytes."""
    if body is not None and not isinstance(body, bytes):
        body, headers = json.dumps(body).encode(), JSON | (headers or {})
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        response = connection.getresponse()
        text, is_json = response.read().decode(), response.headers["Content-Type"] == "application/json"
        return Reply(response.status, json.loads(text) if is_json else text, response.headers)


class Shard(StoredShard):
    held, behind = True, None

    def is_held(self):
        return self.held

    def why_behind(self):
        return self.behind


@dataclass
class Served:
    """A scope's shard is its length, modulo the number of shards."""

    port: int
    monitor: Monitor
    reader: RecordReader
    history: History
    shards: list[Shard] = field(default_factory=list)
    offsets: Iterator[int] = field(default_factory=lambda: itertools.count(7))

    def ask(self, path, body=None, headers=None, method=None):
        return ask(self.port, path, body, headers, method)

    def shard_of(self, scope):
        return self.shards[len(scope) % len(self.shards)]

    def correct(self, corrections):
        outcomes = [self.shard_of(correction.scope).correct([correction]) for correction in corrections]
        return lambda seconds: [problem for outcome in outcomes for problem in outcome(seconds)]

    def feed(self, *messages):
        """Indexes the messages as the service would, and returns their verdicts."""
        verdicts = []
        for message in messages:
            now = int(time.time() * 1000)  # As the API stamps a question: the score depends on the times.
            (document,) = self.reader.read(
                [RawRecord(json.dumps(message).encode(), f"news:0:{next(self.offsets)}", now)]
            )
            engine = self.shard_of(document.scope).engine
            decision = engine.decide(engine.prepare([document]))
            engine.apply(decision.changes)
            verdicts += decision.verdicts
        return verdicts


@contextmanager
def serving(token=None, shard_count=1, limits=None, status_titles="loopback", write_token=None, **feed_settings):
    feed, shards = FeedSettings(**feed_settings), Shards()
    with ExitStack() as stack:
        monitoring = MonitorSettings(metrics_port=0, status_titles=status_titles)
        monitor = stack.enter_context(Monitor(monitoring, "news", "all", "hybrid"))
        settings = ApiSettings(api_port=0, api_token=token, api_write_token=write_token)
        server = stack.enter_context(ApiServer(settings, feed, shards, monitor, limits or ApiLimits(cpu_share=4)))
        served = Served(server.port, monitor, stack.enter_context(RecordReader(feed)), History.as_held(shards))
        shards.submit = served.correct
        monitor.show_history(served.history)
        for number in range(shard_count):
            engine = stack.enter_context(Engine(None, MatchSettings(), IndexSettings(window=None)))
            engine.query([Document("", "Compiling the kernels must not count as a slow answer.")])
            served.shards.append(Shard(engine))
            stack.enter_context(shards.offer(number, served.shards[-1]))
        if shard_count:
            shards.set_topology(shard_count, lambda scope: len(scope) % shard_count)
        yield served
