"""The classic case: 50 million 64-bit fingerprints at distance 3, in the four-table or the ten-table layout.

    python -m benchmarks.pigeonhole STATE --blocks 5 [--count 50000000]

Another process bulk-loads random fingerprints, all but the last `--streamed`. Those are checked and added as a feed's
are, under the default memory cap, and then come the queries. Half of them are 3 bits from a stored fingerprint, and
each of those must find it. A second run on the same STATE only queries.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.timing import peak_memory
from streamdedup import Document, IndexSettings, MatchSettings
from streamdedup.engine.analysis import Analysis
from streamdedup.engine.engine import Engine
from streamdedup.index.head import HEAD_KEY, Head
from streamdedup.index.records import pack_records, record_keys, set_fields
from streamdedup.index.write_buffer import BUCKET_BIT
from streamdedup.kernels.fingerprints import Fingerprints
from streamdedup.kernels.ragged import Ragged, rows_as_bytes

_LOAD_BATCH, _QUERY_BATCH = 25_000, 500
_SLICES, _FILES = 16, 256


def stored_fingerprints(batch: int) -> np.ndarray:
    return np.random.default_rng(batch).integers(0, 2**64, (_LOAD_BATCH, 1), np.uint64)


def numbers_of(batch: int) -> np.ndarray:
    return np.arange(_LOAD_BATCH, dtype=np.uint64) + batch * _LOAD_BATCH + 1


def open_index(state: Path, match: MatchSettings) -> Engine:
    return Engine(state, match, IndexSettings(window=None), owner={"command": "benchmark"})


def bulk_load(state: Path, match: MatchSettings, batches: int) -> None:
    """Writes the records, then the buckets of one slice of the key space at a time, so that nothing is rewritten."""
    with open_index(state, match) as engine:
        index, count = engine.index, batches * _LOAD_BATCH
        if index.head.documents or not count:
            return
        index.store.ingest(_records(numbers_of(batch)) for batch in range(batches))
        for part in range(_SLICES):
            filed = []
            for batch in range(batches):
                sketches = stored_fingerprints(batch)
                keys = engine.analyzer.method.keys_of(sketches) | np.uint64(BUCKET_BIT)
                rows, tables = np.divmod(
                    np.flatnonzero(keys // (BUCKET_BIT // _SLICES) == _SLICES + part), keys.shape[1]
                )
                filed.append(np.column_stack([keys[rows, tables], numbers_of(batch)[rows], sketches[rows]]))
            filed = np.concatenate(filed)
            files = filed[:, 0] // (BUCKET_BIT // _FILES)
            for file in np.unique(files):
                index.store.ingest([_buckets(filed[files == file])])
        index.store.write([HEAD_KEY], [msgspec.msgpack.encode(Head(last_number=count, flushed=count, documents=count))])


def _records(numbers: np.ndarray) -> tuple[list[bytes], list[bytes]]:
    ids = list(map(str, numbers.tolist()))
    records = pack_records(ids, [""] * len(ids), numbers, Ragged.empty(len(ids)))
    set_fields(records, story=numbers, version=np.ones_like(numbers))
    return record_keys(numbers), records.to_bytes()


def _buckets(filed: np.ndarray) -> tuple[list[bytes], list[bytes]]:
    """From rows of key, number and sketch, in the order of their numbers."""
    filed = filed[np.argsort(filed[:, 0], kind="stable")]
    starts = np.append(np.flatnonzero(np.diff(filed[:, 0], prepend=np.uint64(0))), len(filed))
    return rows_as_bytes(filed[starts[:-1], 0].astype(">u8")), Ragged(filed[:, 1:].copy(), starts).to_bytes()


def stream(engine: Engine, batches: int) -> None:
    started, first = time.perf_counter(), engine.index.head.last_number // _LOAD_BATCH
    for batch in range(first, batches):
        for rows in np.split(np.arange(_LOAD_BATCH), _LOAD_BATCH // _QUERY_BATCH):
            documents = [Document(str(number), "") for number in numbers_of(batch)[rows].tolist()]
            engine.apply(
                engine.decide(engine.prepare(documents, _analysis(engine, stored_fingerprints(batch)[rows]))).changes
            )
    if count := (batches - first) * _LOAD_BATCH:
        print(f"checked and added the last {count:,} at {count / (time.perf_counter() - started):,.0f} a second")


def _analysis(engine: Engine, sketches: np.ndarray) -> Analysis:
    keys = engine.analyzer.method.keys_of(sketches)
    return Analysis.of(Fingerprints.of(sketches, keys))


def query(engine: Engine, queries: int) -> None:
    random, stats = np.random.default_rng(2**40), engine.stats()
    seconds = planted = found = candidates = 0
    for _ in range(queries // _QUERY_BATCH):
        batch, half = int(random.integers(stats.documents // _LOAD_BATCH)), _QUERY_BATCH // 2
        rows = random.choice(_LOAD_BATCH, half, replace=False)
        flips = [sum(1 << int(bit) for bit in random.choice(64, 3, replace=False)) for _ in rows]
        sketches = random.integers(0, 2**64, (_QUERY_BATCH, 1), np.uint64)
        sketches[:half, 0] = stored_fingerprints(batch)[rows, 0] ^ np.array(flips, np.uint64)
        started = time.perf_counter()
        decision = engine.decide(engine.prepare([Document("query", "")] * _QUERY_BATCH, _analysis(engine, sketches)))
        seconds += time.perf_counter() - started
        expected = map(str, (rows + batch * _LOAD_BATCH + 1).tolist())
        planted += half
        found += sum(verdict.duplicate_of == id for verdict, id in zip(decision.verdicts, expected, strict=False))
        candidates += decision.changes.notes.postings_examined
    print(
        f"{engine.analyzer.method.layout.tables} tables of {stats.documents:,}: "
        f"found {found:,} of {planted:,} planted; "
        f"{candidates / queries:,.1f} candidates a query; "
        f"{queries / seconds:,.0f} queries a second; "
        f"{stats.disk_bytes / stats.documents:.0f} B each on disk; peak memory {peak_memory() >> 20} MB"
    )
    if found != planted:
        raise SystemExit("a planted neighbour was missed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("state", type=Path)
    parser.add_argument("--blocks", type=int, default=5)
    parser.add_argument("--count", type=int, default=50_000_000)
    parser.add_argument("--streamed", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=100_000)
    arguments = parser.parse_args()
    match = MatchSettings(
        method="simhash", weights="equal", blocks=arguments.blocks, expected_documents=arguments.count
    )
    with ProcessPoolExecutor(1) as loader:
        loader.submit(
            bulk_load, arguments.state, match, max(arguments.count - arguments.streamed, 0) // _LOAD_BATCH
        ).result()
    with open_index(arguments.state, match) as engine:
        stream(engine, arguments.count // _LOAD_BATCH)
        engine.flush()
        query(engine, arguments.queries)


if __name__ == "__main__":
    main()
