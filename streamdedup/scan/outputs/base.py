"""What every output of a scan provides."""

from abc import ABC, abstractmethod

from streamdedup.scan.batch import ScannedBatch


class Output(ABC):
    """The scan's own thread calls it. Each method may block on a disk or a pipe, and raise StreamdedupError."""

    @abstractmethod
    def write(self, batch: ScannedBatch) -> None:
        """Takes the next batch."""

    def finish(self) -> None:  # noqa: B027
        """Writes whatever had to wait for the last batch. A scan that fails does not call it."""

    def close(self) -> None:  # noqa: B027
        """Frees what it holds, however the scan ended."""
