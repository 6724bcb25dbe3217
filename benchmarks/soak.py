"""Whether disk and memory stay level as the window moves: python -m benchmarks.soak [ARTICLES_A_WINDOW]"""

import sys
import time
from datetime import timedelta

from benchmarks.corpus import generate
from benchmarks.timing import peak_memory
from streamdedup import Deduplicator, Document, IndexSettings

_WINDOWS, _BATCH = 10, 1000
_WINDOW = timedelta(days=7)


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 200_000
    step, batches, now = _WINDOW // timedelta(milliseconds=1) // count, generate(_BATCH, "en"), 1_700_000_000_000
    with Deduplicator(index=IndexSettings(window=_WINDOW)) as dedup:
        for window in range(1, _WINDOWS + 1):
            seconds = disk = 0
            for _ in range(count // _BATCH):
                documents = [Document(**record, time=now + at * step) for at, record in enumerate(next(batches))]
                now, started = now + _BATCH * step, time.perf_counter()
                dedup.check_many(documents)
                seconds, disk = seconds + time.perf_counter() - started, max(disk, dedup.stats().disk_bytes)
            print(
                f"window {window:2}: {dedup.stats().documents:,} documents, at most {disk >> 20} MB on disk, "
                f"peak memory {peak_memory() >> 20} MB, {count / seconds:,.0f} a second",
                flush=True,
            )


if __name__ == "__main__":
    main()
