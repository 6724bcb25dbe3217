"""How fast `run` works through a backlog: from a distant broker, and with a list of scopes on each message.

python -m benchmarks.kafka_backlog [CORPUS.jsonl.gz ...] [--only distance|scopes]

The distance is a proxy that delays every packet. It does not limit the bandwidth, as a real network's buffers may.
"""

import itertools
import json
import random
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.corpus import load
from benchmarks.kafka_rig import Rig, corpus_parser, messages
from benchmarks.kafka_run import PARTITIONS, bare_loop, drain, show_costs
from tests.support.broker import Broker
from tests.support.cluster import Cluster
from tests.support.proxy import Proxy

CUSTOMERS, ON_EACH_MESSAGE = 20, 3


def one_run(rig: Rig, topic: str, count: int, *options: object) -> dict[str, float]:
    app = rig.name()
    figures = drain(rig.start(app, topic, *options), "is the owner", "streamdedup_messages_total", count)
    rig.cluster.delete_topics(app)
    return figures


def compare(names: tuple[str, str], rounds: list[list[dict[str, float]]]) -> None:
    """Each round has the figures of both ways, taken one after the other so that they meet the same load."""
    for name, runs in zip(names, zip(*rounds, strict=True), strict=True):
        show_costs(name, {figure: median(run[figure] for run in runs) for figure in runs[0]})
    ratios = [second["rate"] / first["rate"] for first, second in rounds]
    print(f"ratio {median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}", flush=True)


def distance(
    rig: Rig, far: Rig, proxy: Proxy, articles: list[dict], count: int, rounds: int, round_trip: float
) -> None:
    """The `far` rig reaches the broker through the proxy."""
    topic = rig.cluster.create_topic(rig.name(), PARTITIONS)
    rig.cluster.produce(topic, itertools.islice(messages(articles), count))
    bare_loop(rig, topic, count)  # Warms the broker's JVM, which would otherwise slow only the first, near run.

    def at(delay: float) -> dict[str, float]:
        proxy.delay = delay / 2
        return one_run(far, topic, count)

    names = "through the proxy", f"{1000 * round_trip:.0f} ms round trip"
    compare(names, [[at(0), at(round_trip)] for _ in range(rounds)])


def scopes(rig: Rig, articles: list[dict], rounds: int) -> None:
    """The rates are of pairs of message and scope."""
    rng = random.Random(1)
    listed = [article | {"pass": rng.sample(range(CUSTOMERS), ON_EACH_MESSAGE)} for article in articles]
    repeated = [article | {"pass": scope} for article in listed for scope in article["pass"]]
    topics = [rig.cluster.create_topic(rig.name(), PARTITIONS) for _ in range(2)]
    for topic, records in zip(topics, (repeated, listed), strict=True):
        rig.cluster.produce(topic, (json.dumps(record, ensure_ascii=False) for record in records))
    names = "once for each scope", "a list of scopes"
    compare(names, [[one_run(rig, topic, len(repeated)) for topic in topics] for _ in range(rounds)])


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--only", choices=("distance", "scopes"))
    parser.add_argument("--messages", type=int, default=200_000, help="in each run from a distance")
    parser.add_argument("--round-trip", type=float, default=0.04, help="in seconds")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    articles = load(arguments.corpus)
    with (
        tempfile.TemporaryDirectory(prefix="streamdedup-benchmark-") as directory,
        Broker(Path(directory, "broker"), quick_start=False, is_proxied=True) as broker,
        closing(Rig(Cluster(broker.address), Path(directory))) as rig,
        closing(Rig(Cluster(broker.proxy.address), Path(directory))) as far,
    ):
        if arguments.only != "scopes":
            distance(rig, far, broker.proxy, articles, arguments.messages, arguments.rounds, arguments.round_trip)
        if arguments.only != "distance":
            scopes(rig, articles, arguments.rounds)


if __name__ == "__main__":
    main()
