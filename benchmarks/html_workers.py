"""Pages a second through `scan`, with one worker and with more.

    python -m benchmarks.html_workers PAGES... [--workers 2] [--pages 3000]

PAGES are HTML files or folders of them. They are repeated to the number asked for, so that starting the workers,
which is included, is a small part of each run.
"""

import argparse
import itertools
import os
import statistics
from pathlib import Path

from streamdedup.feeds.files.reading import InputFiles
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.scan.job import run_scan
from streamdedup.scan.outputs import Destinations


def pages_a_second(paths: list[Path], workers: int) -> float:
    with Path(os.devnull).open("wb") as nowhere:
        feed = FeedSettings(format="html", workers=workers)
        totals = run_scan(paths, Destinations(nowhere), feed, MatchSettings(), IndexSettings())
    return totals.records / totals.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PAGES")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--pages", type=int, default=3000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    paths = list(itertools.islice(itertools.cycle(InputFiles(arguments.paths, FeedSettings()).paths), arguments.pages))
    pages_a_second(paths[:10], 1)  # Loads the kernels.
    ratios = []
    for _ in range(arguments.rounds):
        alone, together = pages_a_second(paths, 1), pages_a_second(paths, arguments.workers)
        ratios.append(together / alone)
        print(
            f"1 worker: {alone:.0f} pages/s   {arguments.workers} workers: {together:.0f} pages/s   {ratios[-1]:.2f}x"
        )
    print(f"median: {statistics.median(ratios):.2f}x")


if __name__ == "__main__":
    main()
