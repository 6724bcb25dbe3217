"""Times queries of a large decision log, and what writing it costs: python -m benchmarks.decision_log TITLES.jsonl.gz

The feed is made of the file's titles, numbered to make them distinct. Four in ten are copies, and one in twenty is a
copy of a single story.
"""

import argparse
import gc
import random
import statistics
import time
from collections.abc import Iterator

import msgspec
from xopen import xopen

from streamdedup import Document
from streamdedup.api.history import History
from streamdedup.api.shards import Shards, StoredShard
from streamdedup.api.views import describe_story, pairs_to_review
from streamdedup.decisions.entries import Query
from streamdedup.engine.engine import Engine

_BATCH = 4000
_START = 1_700_000_000_000


def batches(titles: list[str], count: int) -> Iterator[list[Document]]:
    rng, recent = random.Random(1), [titles[0]]
    for start in range(0, count, _BATCH):
        batch = []
        for number in range(start, min(start + _BATCH, count)):
            chance = rng.random()
            if number and chance > 0.4:
                words = [word for _ in range(3) for word in rng.choice(titles).split()]
                recent.append(" ".join(rng.sample(words, min(10, len(words)))) + f" {number}")
            title = titles[0] if chance < 0.05 else rng.choice(recent[-5000:] if number % 97 == 0 else recent[-20:])
            title = recent[-1] if number and chance > 0.4 else title
            url = f"https://site{rng.randrange(3000)}.example/news/{number}"
            batch.append(Document(url, "", title, _START + 500 * number, source=f"news:0:{number}"))
        yield batch


def fill(engine: Engine, titles: list[str], count: int) -> float:
    """Returns the processor's microseconds for each message, in all threads."""
    seconds = 0.0
    for batch in batches(titles, count):
        started = time.process_time()
        decision = engine.decide(engine.prepare(batch))
        decision.changes.encode(1_000_000)
        engine.apply(decision.changes)
        engine.sweep()
        seconds += time.process_time() - started
    return 1e6 * seconds / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("titles")
    parser.add_argument("--messages", type=int, default=1_000_000)
    options = parser.parse_args()
    gc.set_threshold(100_000)  # As the command line does.
    with xopen(options.titles, "rb") as file:
        titles = [row.get("title") or row["text"] for row in map(msgspec.json.decode, file)]
    for keeps_history in (False, False, True):  # The first round loads the kernels.
        with Engine(keeps_history=keeps_history) as engine:
            cost = fill(engine, titles, 100_000)
            engine.flush()
            print(f"history {keeps_history}: {cost:.1f} µs and {engine.stats().disk_bytes / 1e5:.0f} B a message")

    shards = Shards()
    shards.set_topology(1, lambda _: 0)
    with Engine() as engine, shards.offer(0, StoredShard(engine)):
        fill(engine, titles, options.messages)
        engine.flush()
        log, (top, *_) = engine.log, engine.top_stories(None)
        story, oldest = top.record.story, log.search(Query(until=_START + 60_000))
        print(f"{options.messages:,} entries, and a story of {top.record.messages:,}")
        questions = {
            "newest": lambda: log.search(Query()),
            "the last page": lambda: log.search(Query(after=oldest.next)),
            "the story": lambda: log.search(Query(story=story)),
            "the story, by doubt": lambda: log.search(Query(story=story, order="doubt")),
            "the story's page": lambda: describe_story(engine, top.record, 0),
            "withheld, by doubt": lambda: log.search(Query(verdict="duplicate", order="doubt")),
            "1,000 by doubt": lambda: log.search(Query(order="doubt", limit=1000)),
            "the pairs to review": lambda: pairs_to_review(History(shards), None),
            "an id that is not there": lambda: log.search(Query(id="nobody")),
            "an outlet": lambda: log.search(Query(outlet="site7.example")),
            "a word that is not there": lambda: log.search(Query(q="xyzzy")),
            "three common words": lambda: log.search(Query(q="the police said")),
            "letters inside many words": lambda: log.search(Query(q="ing")),
            "a common word, by doubt": lambda: log.search(Query(q="the", order="doubt")),
            "top stories": lambda: engine.top_stories(None),
        }
        for name, ask in questions.items():
            times = []
            for _ in range(5):
                started = time.process_time()
                ask()
                times.append(1000 * (time.process_time() - started))
            print(f"{name:28} {statistics.median(times):6.1f} ms, at most {max(times):.1f}")


if __name__ == "__main__":
    main()
