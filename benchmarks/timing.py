"""Times `scan` and its peers on a file, in this process, with start-up left out."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from streamdedup import IndexSettings, MatchSettings
from streamdedup.feeds.settings import FeedSettings
from streamdedup.scan.job import run_scan
from streamdedup.scan.outputs import Destinations


def scan_seconds(path: Path, method: str = "hybrid") -> float:
    """From the first read to the last write, with the index in a state directory and its write-ahead log on."""
    with tempfile.TemporaryDirectory() as empty, Path(os.devnull).open("wb") as nowhere:
        match, state = MatchSettings(method=method), Path(empty)
        return run_scan([path], Destinations(nowhere), FeedSettings(), match, IndexSettings(), state).seconds


def seconds_of(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def peak_memory(process: int | str = "self") -> int:
    """A process's greatest resident size so far, in bytes. `getrusage` would count its parent's too."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) << 10
