"""Which outputs a scan has."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from streamdedup.errors import SettingsError
from streamdedup.feeds.files.reading import InputFiles
from streamdedup.feeds.files.streams import STANDARD_INPUT
from streamdedup.feeds.settings import FeedSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.scan.outputs.base import Output
from streamdedup.scan.outputs.progress import ProgressBar
from streamdedup.scan.outputs.records import open_record_file
from streamdedup.scan.outputs.stories import StoryFile
from streamdedup.scan.outputs.verdicts import VerdictLines
from streamdedup.scan.report.scan_report import ScanReport
from streamdedup.scan.totals import Totals


@dataclass(frozen=True)
class Destinations:
    """Where the results go. `records` has a file for each outcome whose records are wanted."""

    verdicts: BinaryIO
    records: Mapping[str, Path] = field(default_factory=dict)
    report: Path | None = None
    progress: bool = False
    stories: Path | None = None

    @property
    def paths(self) -> list[Path]:
        return [path for path in (*self.records.values(), self.report, self.stories) if path]


@contextmanager
def open_outputs(
    to: Destinations,
    files: InputFiles,
    named_inputs: Sequence[Path],
    feed: FeedSettings,
    match: MatchSettings,
    totals: Totals,
) -> Iterator[list[Output]]:
    """Opens every output, which empties its file, and closes them all at the end."""
    outputs: list[Output] = []
    with ExitStack() as stack:

        def add(output: Output) -> None:
            outputs.append(output)
            stack.callback(output.close)

        for outcome, path in to.records.items():
            add(open_record_file(path, outcome, feed.charset))
        add(VerdictLines(to.verdicts))
        if to.stories:
            add(StoryFile(to.stories))
        if to.report:
            add(ScanReport(to.report, named_inputs, match, totals))
        if to.progress:
            add(ProgressBar(files, totals))
        yield outputs


def refuse_overlap(inputs: Sequence[Path], outputs: Sequence[Path]) -> None:
    """Raises SettingsError if an output is also an input or another output, since opening it would empty it."""
    if not outputs:
        return
    taken = {_file_identity(Path("/dev/stdin") if path == STANDARD_INPUT else path) for path in inputs}
    for path in outputs:
        if _file_identity(path) in taken and not path.is_char_device():
            raise SettingsError(f"{path} is also an input or another output; choose another name")
        taken.add(_file_identity(path))


def _file_identity(path: Path) -> object:
    """Returns a value that is equal for two names of one file."""
    try:
        status = path.stat()
    except OSError:
        return path.resolve()
    return status.st_dev, status.st_ino
