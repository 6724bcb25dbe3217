"""`run` on Apache Kafka: throughput against a bare transactional copy loop, restore, costs by stage, and latency.

python -m benchmarks.kafka_run [CORPUS.jsonl.gz ...] [--only throughput|roles|latency]

During the latency run, someone opens a page of the console every second.
"""

import itertools
import time
from contextlib import closing
from statistics import median, quantiles

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.corpus import load
from benchmarks.kafka_rig import (
    QUICK_FETCH,
    WARM_UP_SECONDS,
    Rig,
    SteadyFeed,
    corpus_parser,
    logged_at,
    messages,
    open_rig,
)
from benchmarks.timing import peak_memory
from tests.support.process import Process, http_get
from tests.support.waiting import free_port

PARTITIONS = 4
BATCH = 4000
STAGES = ("consume", "read", "fingerprint", "decide", "produce", "commit", "apply")
# The first HTML of a feed starts a process. That pause comes once, so it belongs in the warm-up.
STARTS_HTML_WORKER = b'{"pass": 0, "id": "warm-up", "text": "<p>Warming up.</p>"}'
CONSOLE_PAGES = ("/", "/withheld", "/messages", "/review")


def bare_loop(rig: Rig, topic: str, count: int) -> float:
    """Messages a second that a consume, produce and commit loop copies, looking at none of them."""
    name = rig.name()
    rig.cluster.create_topic(name, PARTITIONS)
    producer = Producer({**rig.cluster.config, "transactional.id": name, "retry.backoff.ms": 10})
    config = {**rig.cluster.config, **QUICK_FETCH, "group.id": name, "enable.auto.commit": False}
    with closing(Consumer(config)) as consumer:
        partitions = [TopicPartition(topic, number, 0) for number in range(PARTITIONS)]
        producer.init_transactions(60)
        producer.list_topics(name, 60)
        consumer.committed(partitions, 60)
        consumer.list_topics(topic, 60)
        started, left = time.perf_counter(), count
        consumer.assign(partitions)
        while left:
            batch = consumer.consume(min(BATCH, left), 1)
            producer.begin_transaction()
            for each in batch:
                producer.produce(name, each.value(), each.key(), each.partition(), timestamp=each.timestamp()[1])
            producer.send_offsets_to_transaction(consumer.position(partitions), consumer.consumer_group_metadata())
            producer.commit_transaction()
            left -= len(batch)
        seconds = time.perf_counter() - started
    rig.cluster.delete_topics(name)
    return count / seconds


def drain(process: Process, began: str, counter: str, count: int) -> dict[str, float]:
    """The rate from the log line `began` to the last commit, peak memory, and µs a message of CPU and by stage."""
    started, idle_cpu = logged_at(process, began), process.metric("process_cpu_seconds_total")
    idle_count = process.metric(counter)
    process.wait_until(lambda: time.sleep(0.25) or process.metric(counter) >= count, "the last commit", timeout=3600)
    figures = {stage: process.metric("streamdedup_stage_seconds_total", stage=stage) / count * 1e6 for stage in STAGES}
    figures["CPU"] = (process.metric("process_cpu_seconds_total") - idle_cpu) / (count - idle_count) * 1e6
    figures["rate"] = count / (process.metric("streamdedup_last_commit_timestamp_seconds") - started)
    figures["memory"] = peak_memory(process.popen.pid) / 2**20
    process.stop()
    return figures


def one_round(rig: Rig, topic: str, count: int, options: list[str]) -> dict[str, float]:
    app, bare = rig.name(), bare_loop(rig, topic, count)
    figures = drain(rig.start(app, topic, *options), "is the owner", "streamdedup_messages_total", count)
    cold = rig.start(app, topic, *options)
    cold.wait_log("standing by")
    restore = count / cold.metric("streamdedup_stage_seconds_total", stage="restore")
    cold.stop()
    rig.cluster.delete_topics(app)
    return {**figures, "bare": bare, "restore": restore}


def each_role(rig: Rig, topic: str, count: int, shards: int, options: list[str]) -> dict[str, dict[str, float]]:
    """One worker and then one process of shards, each with the machine and the broker to itself."""
    app, decide = rig.name(), [*options, "--role", "decide", "--shards", shards]
    first = rig.start(app, topic, *decide)
    for shard in range(shards):
        first.wait_log(f"shard {shard}: this process is the owner")
    first.stop()
    worker = rig.start(app, topic, *options, "--role", "fingerprint")
    figures = {"fingerprint": drain(worker, "more partition", "streamdedup_fingerprinted_total", count)}
    figures["decide"] = drain(rig.start(app, topic, *decide), "is the owner", "streamdedup_messages_total", count)
    rig.cluster.delete_topics(app)
    return figures


def latencies(rig: Rig, articles: list[dict], seconds: int, options: list[str]) -> list[float]:
    """Milliseconds from each message's sending to its arrival at a `read_committed` reader, after a warm-up."""
    app, topic, warm_up = rig.name(), rig.cluster.create_topic(rig.name(), PARTITIONS), WARM_UP_SECONDS
    port = free_port()
    owner = rig.start(app, topic, *options, "--api-port", port)
    owner.wait_log("is the owner")
    values = itertools.chain([STARTS_HTML_WORKER], messages(articles))
    feed, began = SteadyFeed(rig, app, topic, values, rate=1000), time.time()
    pages = itertools.cycle(CONSOLE_PAGES)
    while time.time() < began + warm_up + seconds:
        time.sleep(1)
        status, _ = http_get(port, page := next(pages))
        assert status == 200 or time.time() < began + warm_up, f"{page} answered {status}"
    journeys = feed.finish(owner)
    owner.stop()
    return [1000 * (arrived - sent) for sent, arrived in journeys if sent > began + warm_up]


def show_costs(title: str, figures: dict[str, float]) -> None:
    stages = ", ".join(f"{stage} {figures[stage]:.0f}" for stage in STAGES if figures[stage])
    costs = f"peak {figures['memory']:.0f} MB; µs a message: CPU {figures['CPU']:.0f}; wall: {stages}"
    print(f"{title:<20}{figures['rate']:>9,.0f} /s   {costs}")


def throughput(rig: Rig, topic: str, count: int, rounds: int, options: list[str]) -> None:
    bare_loop(rig, topic, count)  # Warms the broker's JVM.
    results = [one_round(rig, topic, count, options) for _ in range(rounds)]
    figures = {name: median(each[name] for each in results) for name in results[0]}
    print(f"{'bare copy loop':<20}{figures['bare']:>9,.0f} /s")
    show_costs("--role all", figures)
    print(f"{'restore':<20}{figures['restore']:>9,.0f} /s")
    print(f"run / bare loop: {figures['rate'] / figures['bare']:.2f}, from the medians of {rounds} round(s)")
    print(f"restore / first processing: {figures['restore'] / figures['rate']:.1f}", flush=True)


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--only", choices=("throughput", "roles", "latency"))
    parser.add_argument("--messages", type=int, default=100_000, help="in each round")
    parser.add_argument("--rounds", type=int, default=3, help="of throughput")
    parser.add_argument("--shards", type=int, default=1, help="in the one `decide` process")
    parser.add_argument("--seconds", type=int, default=30, help="of the latency run")
    parser.add_argument("--option", action="append", default=[], help="for `run`, as in --option=--method=simhash")
    arguments = parser.parse_args()
    articles, count, options, only = load(arguments.corpus), arguments.messages, arguments.option, arguments.only

    with open_rig() as rig:
        if only != "latency":
            topic = rig.cluster.create_topic(rig.name(), PARTITIONS)
            rig.cluster.produce(topic, itertools.islice(messages(articles), count))
            size = sum(map(len, itertools.islice(messages(articles), count))) / count
            print(f"{count:,} messages of {size:,.0f} bytes", flush=True)
        if only in (None, "throughput"):
            throughput(rig, topic, count, arguments.rounds, options)
        if only in (None, "roles"):
            for role, costs in each_role(rig, topic, count, arguments.shards, options).items():
                show_costs(f"--role {role}", costs)
        if only in (None, "latency"):
            delays = latencies(rig, articles, arguments.seconds, options)
            cuts = quantiles(delays, n=100)
            print(f"latency at 1,000 /s: median {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms, worst {max(delays):.0f} ms")


if __name__ == "__main__":
    main()
