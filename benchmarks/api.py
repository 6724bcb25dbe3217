"""How long the API takes to answer while the feed runs, and what a flood of questions does to the feed.

python -m benchmarks.api [CORPUS.jsonl.gz ...]

Questions are sent on a fixed schedule, and each is timed from when it was due, so a stall counts in full. Half are
about articles that the feed has carried, and half about ones that it has not. It takes two minutes.
"""

import asyncio
import itertools
import json
import multiprocessing
import re
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from benchmarks.corpus import load
from benchmarks.kafka_rig import WARM_UP_SECONDS, SteadyFeed, corpus_parser, messages, open_rig
from tests.support.waiting import free_port

CONNECTIONS = 32
QUESTIONS = 2000


def requests_about(articles: list[dict]) -> list[bytes]:
    """The feed's first pass has the scope 0, so that is where copies are found."""
    requests = []
    for article in articles:
        body = json.dumps({**article, "id": f"draft-{len(requests)}", "pass": 0}, ensure_ascii=False).encode()
        head = f"POST /v1/check HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        requests.append(head.encode() + body)
    return requests


async def ask(port: int, requests: list[bytes], rate: int | None, seconds: float) -> tuple[list[float], Counter]:
    """Returns each question's seconds, and the count of each answer. With no `rate`, it asks as fast as it can."""
    durations, answers, numbers = [], Counter(), itertools.count()
    started = time.monotonic()

    async def keep_asking() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in numbers:
            due = started + number / rate if rate else time.monotonic()
            if due >= started + seconds or time.monotonic() > started + 2 * seconds:
                break
            await asyncio.sleep(due - time.monotonic())
            writer.write(requests[number % len(requests)])
            head = await reader.readuntil(b"\r\n\r\n")
            answer = json.loads(await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1])))
            durations.append(time.monotonic() - due)
            answers[answer.get("verdict") or answer["error"]] += 1
        writer.close()

    async with asyncio.timeout(2 * seconds + 30):
        await asyncio.gather(*[keep_asking() for _ in range(CONNECTIONS)])
    return durations, answers


def run_asker(*arguments) -> tuple[list[float], Counter]:
    return asyncio.run(ask(*arguments))


def percentiles(seconds: list[float]) -> str:
    median, p99 = 1000 * np.percentile(seconds, [50, 99])
    return f"median {median:.1f} ms, p99 {p99:.1f} ms"


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--feed-rate", type=int, default=1000, help="messages a second")
    parser.add_argument("--rate", type=int, default=200, help="questions a second")
    parser.add_argument("--seconds", type=float, default=20, help="of steady questions; the flood lasts half as long")
    parser.add_argument("--standby", action="store_true", help="ask a standby, and not the owner")
    arguments = parser.parse_args()
    articles = load(arguments.corpus)
    half = min(QUESTIONS, len(articles)) // 2
    fed, unseen = articles[:-half], articles[-half:]
    requests = requests_about([article for pair in zip(fed, unseen, strict=False) for article in pair])

    # The asker has a process of its own, so that the feed's threads here do not delay its clock.
    with open_rig() as rig, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as asker:
        app, topic, port = rig.name(), rig.cluster.create_topic(rig.name(), partitions=4), free_port()
        owner = asked = rig.start(app, topic, *([] if arguments.standby else ["--api-port", port]))
        owner.wait_log("is the owner")
        if arguments.standby:
            asked = rig.start(app, topic, "--api-port", port)
            asked.wait_log("standing by")
        feed = SteadyFeed(rig, app, topic, messages(fed), arguments.feed_rate)
        asker.submit(run_asker, port, requests, arguments.rate, WARM_UP_SECONDS).result()
        print(f"the feed runs at {arguments.feed_rate:,} messages a second")
        for name, rate, seconds in [
            ("steady", arguments.rate, arguments.seconds),
            ("flood", None, arguments.seconds / 2),
        ]:
            seen, cpu, started = len(feed.journeys), asked.metric("process_cpu_seconds_total"), time.monotonic()
            durations, answers = asker.submit(run_asker, port, requests, rate, seconds).result()
            elapsed = time.monotonic() - started
            cores = (asked.metric("process_cpu_seconds_total") - cpu) / elapsed
            delays = [arrived - sent for sent, arrived in feed.journeys[seen:]]
            print(
                f"{name}: {len(durations) / elapsed:,.0f} questions a second, {percentiles(durations)}, {dict(answers)}"
            )
            print(f"  feed: {len(delays) / elapsed:,.0f} a second, {percentiles(delays)}")
            print(f"  the process that was asked: {cores:.2f} cores")
        print(f"{len(feed.finish(owner)):,} messages sent, and as many read")


if __name__ == "__main__":
    main()
