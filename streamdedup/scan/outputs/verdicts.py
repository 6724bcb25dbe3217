"""The verdicts, as JSON Lines."""

from typing import BinaryIO

import msgspec

from streamdedup.scan.batch import ScannedBatch
from streamdedup.scan.outputs.base import Output
from streamdedup.scan.writing import writing


class _Line(msgspec.Struct, gc=False):
    """A verdict without `original_source`, so that a line does not depend on the file's name or layout."""

    id: str
    verdict: str
    duplicate_of: str | None
    updates: str | None
    similarity: float | None
    fingerprint: str | None
    reason: str
    story: str | None
    version: int | None
    nearest: str | None
    score: float | None


class VerdictLines(Output):
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._encoder = msgspec.json.Encoder()

    def write(self, batch: ScannedBatch) -> None:
        lines = msgspec.convert(batch.verdicts, list[_Line], from_attributes=True)
        with writing("the verdicts"):
            self._stream.write(self._encoder.encode_lines(lines))
            self._stream.flush()
