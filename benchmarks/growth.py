"""Whether the default method stays fast and small as its index grows.

    python -m benchmarks.growth STATE [--sizes 100000 5000000]

An index of each size is grown from made-up articles, in a folder under STATE, unless it is there already. A new process
then scans the same probe of further articles into each. The probe is long enough to file the recent postings once.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from benchmarks.corpus import generate, write_lines
from benchmarks.timing import peak_memory, scan_seconds, seconds_of
from streamdedup import Document, IndexSettings
from streamdedup.engine.engine import Engine

_PROBE, _BATCH = 130_000, 2000


def grow(state: Path, size: int, language: str) -> tuple[int, int, int]:
    """Returns the documents kept, their bytes on disk, and this process's peak memory."""
    with Engine(state, index=IndexSettings(window=None)) as engine, ThreadPoolExecutor(1) as pool:
        batches = generate(_BATCH, language, seed=engine.stats().documents + 1)

        def prepare():
            return engine.prepare([Document(**record) for record in next(batches)])

        coming = pool.submit(prepare)
        while engine.stats().documents < size:
            ready, coming = coming.result(), pool.submit(prepare)
            engine.apply(engine.decide(ready).changes)
        engine.flush()
        return engine.stats().documents, engine.stats().disk_bytes, peak_memory()


def write_probe(folder: Path, language: str, seed: int) -> None:
    records = next(generate(_PROBE, language, seed))
    write_lines(records, folder / "probe.jsonl")
    write_lines(records[:1000], folder / "warm-up.jsonl")


def probe(state: Path, folder: Path) -> tuple[float, int]:
    scan_seconds(folder / "warm-up.jsonl")
    # With opening and closing, since closing waits for any filing that is still going on.
    return _PROBE / seconds_of(scan_seconds, folder / "probe.jsonl", "hybrid", state), peak_memory()


def in_new_process(work, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("state", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[100_000, 5_000_000])
    parser.add_argument("--language", choices=["zh", "en"], default="zh")
    arguments = parser.parse_args()
    states = [arguments.state / str(size) for size in arguments.sizes]
    for state, size in zip(states, arguments.sizes, strict=True):
        documents, disk, memory = in_new_process(grow, state, size, arguments.language)
        print(f"{documents:>10,} articles: {disk / documents:,.0f} B each; peak memory {memory >> 20} MB", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_probe, Path(folder), arguments.language, time.time_ns())
        probes = [in_new_process(probe, state, Path(folder)) for state in states]
    for size, (rate, memory) in zip(arguments.sizes, probes, strict=True):
        print(f"at {size:>10,}: {rate:,.0f} a second, {rate / probes[0][0]:.2f} of the first; peak {memory >> 20} MB")


if __name__ == "__main__":
    main()
