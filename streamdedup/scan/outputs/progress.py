"""The progress bar, on standard error."""

from streamdedup.feeds.files.reading import InputFiles
from streamdedup.scan.batch import ScannedBatch
from streamdedup.scan.outputs.base import Output
from streamdedup.scan.totals import Totals


class ProgressBar(Output):
    def __init__(self, files: InputFiles, totals: Totals) -> None:
        from rich.console import Console
        from rich.progress import Progress

        self._files, self._totals = files, totals
        self._bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._task = self._bar.add_task("reading", total=files.total_bytes())
        self._bar.start()

    def write(self, batch: ScannedBatch) -> None:
        counts = f"{self._totals.records:,} records, {self._totals.outcomes['duplicate']:,} duplicates"
        self._bar.update(self._task, completed=self._files.bytes_read, description=counts)

    def close(self) -> None:
        self._bar.stop()
