"""streamdedup and its peers side by side, in one run.

    python -m benchmarks [[NAME=]CORPUS.jsonl[.gz] ...] [--rounds 7]

A corpus has `id`, `title` and `text`. Files are grouped by name, or else by language. With none, articles are made up.
"""

import argparse
import importlib.metadata
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks import peers
from benchmarks.corpus import load, write_lines
from benchmarks.timing import scan_seconds, seconds_of
from streamdedup import Document, MatchSettings
from streamdedup.cli.memory import collect_seldom, keep_freed_memory
from streamdedup.engine.engine import Engine

_BATCH = 4000
_SLOW_PEER_RECORDS = 2000  # A sample is kind to them: their indexes stay small.
_FLOOD_RECORDS = 20_000

Records = list[dict[str, str]]


def named_corpora(arguments: list[str]) -> dict[str, Records]:
    if not arguments:
        return {"Chinese": load([], language="zh"), "English": load([], language="en")}
    corpora: dict[str, Records] = {}
    for argument in arguments:
        name, _, path = argument.rpartition("=")
        records = load([Path(path)])
        corpora.setdefault(name or ("Chinese" if is_chinese(records) else "English"), []).extend(records)
    return corpora


def is_chinese(records: Records) -> bool:
    sample = "".join(record["text"] for record in records[:100])
    return len(re.findall("[\u4e00-\u9fff]", sample)) > len(sample) / 4


def median_rates(runs: dict[str, tuple[int, Callable[[], float]]], count_of_rounds: int) -> dict[str, float]:
    """Records a second. Rounds are interleaved, so that a slow spell of the machine falls on all alike."""
    rounds = [{name: count / run() for name, (count, run) in runs.items()} for _ in range(count_of_rounds)]
    return {name: median(rates[name] for rates in rounds) for name in runs}


def measure_speed(records: Records, folder: Path, rounds: int) -> dict[str, float]:
    chinese = is_chinese(records)
    few = records[:: max(len(records) // _SLOW_PEER_RECORDS, 1)]
    whole, sample = write_lines(records, folder / "whole.jsonl"), write_lines(few, folder / "sample.jsonl")

    def peer(work: peers.Peer, is_slow: bool = False) -> tuple[int, Callable[[], float]]:
        return len(few if is_slow else records), lambda: seconds_of(work, sample if is_slow else whole, chinese)

    return median_rates(
        {
            "streamdedup": (len(records), lambda: scan_seconds(whole)),
            "rensa": peer(peers.rensa_deduplicator),
            "gaoya": peer(peers.gaoya),
            "datasketch": peer(peers.datasketch, is_slow=True),
            "rensa, band flags only": peer(peers.rensa_band_flags),
            "streamdedup, simhash": (len(records), lambda: scan_seconds(whole, "simhash")),
            "jieba + simhash": peer(peers.jieba_and_simhash, is_slow=True),
        },
        rounds,
    )


def measure_floods(records: Records, folder: Path, rounds: int) -> dict[str, float]:
    """The template is an article of average length that has figures, with new figures each time."""
    usual = sum(len(record["text"]) for record in records) / len(records)
    with_figures = [record for record in records if len(re.findall(r"\d+", record["text"])) >= 5]
    model, rng = min(with_figures, key=lambda record: abs(len(record["text"]) - usual)), random.Random(0)
    texts = (re.sub(r"\d+", lambda _: str(rng.randrange(10_000)), model["text"]) for _ in range(_FLOOD_RECORDS))
    feeds = {
        "ordinary news": records,
        "one template": [model | {"id": str(number), "text": text} for number, text in enumerate(texts)],
        "one message": [model | {"id": str(number)} for number in range(_FLOOD_RECORDS)],
    }
    paths = {name: write_lines(feed, folder / f"{name}.jsonl") for name, feed in feeds.items()}
    return median_rates(
        {name: (len(feeds[name]), lambda path=path: scan_seconds(path)) for name, path in paths.items()}, rounds
    )


def bytes_on_disk(records: Records, method: str) -> float:
    """For each kept article, with its postings flushed and a `topic:partition:offset` for its source."""
    documents = [Document(**record, source=f"news:0:{offset}") for offset, record in enumerate(records)]
    with Engine(match=MatchSettings(method=method)) as engine:
        for start in range(0, len(documents), _BATCH):
            engine.apply(engine.decide(engine.prepare(documents[start : start + _BATCH])).changes)
        engine.flush()
        engine.index.store.compact()
        return engine.stats().disk_bytes / engine.stats().documents


def seconds_to_first_verdict(path: Path) -> float:
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "streamdedup", "scan", "-q", path], stdout=subprocess.PIPE) as scan:
        scan.stdout.readline()
        seconds = time.perf_counter() - started
        scan.communicate()
    return seconds


def report(corpus: str, records: Records, folder: Path, rounds: int) -> None:
    print(f"\n{corpus}, {len(records):,} articles, records a second, median of {rounds} rounds")
    rates = measure_speed(records, folder, rounds)
    for name, rate in rates.items():
        ours = rates["streamdedup, simhash" if "simhash" in name else "streamdedup"]
        print(
            f"  {name:24}{rate:>9,.0f}" + ("" if name.startswith("streamdedup") else f"   ours is {ours / rate:.2f}x")
        )
    floods = measure_floods(records, folder, rounds)
    for name in ("one template", "one message"):
        print(f"  {name:24}{floods[name]:>9,.0f}   {floods[name] / floods['ordinary news']:.2f} of ordinary news")
    for method in ("hybrid", "simhash"):
        print(f"  disk, {method:18}{bytes_on_disk(records, method):>9,.0f} B a kept article", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", nargs="*")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    print(*(f"{name} {importlib.metadata.version(name)}" for name in ("rensa", "gaoya", "datasketch", "simhash")))
    corpora = named_corpora(arguments.corpus)
    keep_freed_memory()
    collect_seldom()  # As `scan` does, and here for the peers too.
    with tempfile.TemporaryDirectory() as name:
        for corpus, records in corpora.items():
            report(corpus, records, Path(name), arguments.rounds)
        few = write_lines(next(iter(corpora.values()))[:5] * 2, Path(name, "few.jsonl"))
        print(f"\nstart to first verdict: {min(seconds_to_first_verdict(few) for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
