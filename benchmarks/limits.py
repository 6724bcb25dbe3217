"""Time and memory for one record as it grows tenfold, twice, on ordinary and on degenerate input.

    python -m benchmarks.limits [CORPUS.jsonl] [--method hybrid] [--only WORD]

Each record is read, judged, and judged again as its own copy, in a process of its own. Linear growth is a factor of
10 or less at each step. With no corpus, the ordinary text is random words. HTML is read in a worker, whose memory is
capped and is not counted here.
"""

import argparse
import gzip
import json
import multiprocessing
import random
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from streamdedup import Deduplicator
from streamdedup.feeds.files.reading import read_batches
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, RawRecord

# A usual page, ten times that, and nearly the limit.
SIZES = (150_000, 1_500_000, 15_000_000)


def repeated(unit: str, before: str = "", after: str = "") -> Callable[[bytes], bytes]:
    return lambda prose: (before + unit * (len(prose) // len(unit.encode())) + after).encode()


def as_json(prose: bytes) -> bytes:
    return json.dumps({"text": prose.decode(errors="ignore")}, ensure_ascii=False).encode()


def as_page(prose: bytes) -> bytes:
    return b"<html><body><div><p>" + prose.replace(b"<", b" ").replace(b"\n", b"<p>")


PAGE = "<html><body>"
# Each makes a record of about the size of the ordinary prose that it is given.
SHAPES: dict[str, Callable[[bytes], bytes]] = {
    "prose in JSON": as_json,
    "prose in GB18030": lambda prose: prose.decode(errors="ignore").encode("gb18030"),
    "prose in gzip": lambda prose: gzip.compress(as_json(prose), 1),
    "prose in a page": lambda prose: as_page(prose[: len(prose) * 9 // 10]),
    "one letter": repeated("a"),
    "one Chinese character": repeated("的"),
    "one word": repeated("port "),
    "one digit": repeated("7"),
    "one sentence": repeated("The port reopened. "),
    "spaces": repeated(" ", "a", "b"),
    "entities": repeated("&amp;"),
    "lone surrogates": repeated("\\ud800", '{"text": "', '"}'),
    "nested JSON": repeated("[", '{"text": '),
    "text as a list": repeated('"a",', '{"text": [', '"a"]}'),
    "HTML: <": repeated("<", PAGE),
    "HTML: paragraphs": repeated("<p>The port reopened.", PAGE),
    "HTML: links": repeated("<a href=x>The port reopened.</a>", PAGE),
    "HTML: table cells": repeated("<tr><td>port<td>reopened", PAGE + "<table>"),
    "HTML: scripts": repeated("<script>x()</script>", PAGE),
    "HTML: open comments": repeated("<!--", PAGE),
    "HTML: wide at depth 100": repeated("<p>The port reopened.</p>", PAGE + "<div>" * 100),
    "HTML: nested": repeated("<div>", PAGE),
}


def ordinary_prose(corpus: Path | None, size: int) -> bytes:
    chance = random.Random(1)
    if corpus is None:
        words = [chance.randbytes(3).hex() for _ in range(20_000)]
        texts = [" ".join(chance.choices(words, k=60)) + "." for _ in range(size // 400)]
    else:
        texts = [d.text for batch in read_batches([corpus], FeedSettings()) for d in batch if isinstance(d, Document)]
    chance.shuffle(texts)  # So that every size has the same mix of sources.
    prose = "\n".join(texts).encode()
    return (prose * (size // len(prose) + 1))[:size]


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(values: list[bytes], method: str) -> list[tuple[float, float, str]]:
    """For each value, milliseconds, the rise of this process's peak memory in MB (Linux), and what became of it."""
    figures = []
    with RecordReader(FeedSettings()) as reader, Deduplicator(match=MatchSettings(method=method)) as dedup:
        warm_up = [RawRecord(as_page("港口重新开放。".encode("gbk") * 50), "")] * 2
        dedup.check_many(reader.read(warm_up))
        resident = megabytes("VmRSS")
        for value in values:
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
            started = time.perf_counter()
            [result] = reader.read([RawRecord(value, "record")])
            is_judged = isinstance(result, Document)
            outcome = dedup.check_many([result, result])[1].verdict if is_judged else result.code
            figures.append((1000 * (time.perf_counter() - started), megabytes("VmHWM") - resident, outcome))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", nargs="?", type=Path)
    parser.add_argument("--method", default="hybrid")
    parser.add_argument("--only", default="", metavar="WORD", help="run the shapes with this in their name")
    arguments = parser.parse_args()
    prose = ordinary_prose(arguments.corpus, SIZES[-1])
    print(f"{'':24}", *(f"{f'{size / 1e6:g} MB':>12}{'':17}" for size in SIZES))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, shape in SHAPES.items():
            if arguments.only in name:
                figures = pool.submit(measure, [shape(prose[:size]) for size in SIZES], arguments.method).result()
                cells = (f"{spent:6.0f} ms {memory:4.0f} MB {outcome:11}" for spent, memory, outcome in figures)
                print(f"{name:24}", *cells, flush=True)


if __name__ == "__main__":
    main()
