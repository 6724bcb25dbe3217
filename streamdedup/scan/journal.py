"""Lets an interrupted `scan --state` be run again.

The index already holds what the interrupted scan read, so judging that again would make each story a duplicate of
itself. A scan therefore keeps its verdicts in a file in the state directory until it ends. Each write to the index
stores how much of that file it covers. A rerun takes those verdicts from the file, and writes every output afresh.
"""

import hashlib
import logging
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from msgspec.structs import astuple

from streamdedup.errors import StateError
from streamdedup.feeds.files.base import RecordBatch
from streamdedup.feeds.settings import ROLES, FeedSettings
from streamdedup.model import RawRecord, Verdict
from streamdedup.scan.results import Judged, writing
from streamdedup.stories.links import RecordUpdate

log = logging.getLogger(__name__)

FILE_NAME = "unfinished-scan"

# The file is a series of frames, one a batch: a length, then the verdicts as rows and the story updates.
_LENGTH_BYTES = 8
_FRAME = msgspec.msgpack.Decoder(tuple[list[list[Any]], list[RecordUpdate]])


class ScanIdentity(msgspec.Struct, frozen=True):
    """Tells one scan from another by two digests. `inputs` names its files, for error messages."""

    inputs: str
    first_record: str
    settings: str

    @classmethod
    def of(
        cls, paths: Sequence[Path], first_batch: RecordBatch | None, feed: FeedSettings, *options: object
    ) -> "ScanIdentity":
        """`options` are the other settings that a rerun must share."""
        inputs = repr(str(paths[0]))
        if len(paths) > 1:
            inputs += f" and {len(paths) - 1:,} more"
        first = first_batch.items[0] if first_batch else None
        first_record = first.value if isinstance(first, RawRecord) else repr(first).encode()
        fields = [getattr(feed, f"{role}_field") for role in ROLES], feed.include_selector, feed.exclude_selector
        settings = repr((fields, options)).encode()
        return cls(inputs, hashlib.sha256(first_record).hexdigest(), hashlib.sha256(settings).hexdigest())


class _Position(msgspec.Struct, frozen=True):
    """How far an unfinished scan has come. A scan of a pipe has no file, and so no `file_bytes`.

    `uncorrected` has the next record's verdicts if the index has taken that record, but not yet its correction.
    """

    scan: ScanIdentity
    records: int
    file_bytes: int | None
    uncorrected: Judged | None = None


class Journal:
    """The journal of one scan, for the scan's own thread. Raises StateError, with the ways on, if it cannot resume.

    `position` is what the index has stored. A pipe may never end, so with `is_stream` no verdicts are kept, and only
    a rerun of the same stream is refused.
    """

    def __init__(self, state: Path, scan: ScanIdentity, position: bytes, is_stream: bool) -> None:
        self._state, self._path, self._scan = state, state / FILE_NAME, scan
        self._file: BinaryIO | None = None
        self._records = 0
        self._unreplayed: deque[Verdict] = deque()
        self.records_to_replay = 0
        self.uncorrected: Judged | None = None  # As the interrupted scan left it.

        earlier = self._earlier = msgspec.json.decode(position, type=_Position) if position else None
        if earlier and earlier.file_bytes is not None:
            self._open_for_replay(earlier, earlier.file_bytes)
        elif earlier and earlier.scan.first_record == scan.first_record:
            raise self._refusal(
                "a pipe cannot be resumed",
                f"send only what follows its first {earlier.records:,} records, and write to new files",
            )
        self._keeps_verdicts = self._file is not None or not is_stream
        self._has_appended = False

    def replay(self, asked: Sequence[Verdict], record_count: int) -> Judged:
        """Returns the verdicts on the interrupted scan's next records. `asked` has their ids and fingerprints."""
        story_updates: list[RecordUpdate] = []
        while len(self._unreplayed) < len(asked):
            story_updates += self._read_frame()
        verdicts = [self._unreplayed.popleft() for _ in asked]
        for row, (now, then) in enumerate(zip(asked, verdicts, strict=True)):
            if (now.id, now.fingerprint) != (then.id, then.fingerprint):
                number = self._records + 1 + row * record_count // len(asked)  # About, if records list their scopes.
                raise self._refusal(f"record {number:,} has changed since", "run it again on the input as it was")
        self._records += record_count
        return Judged(verdicts, story_updates)

    def append(self, judged: Judged, record_count: int, uncorrected: Judged | None = None) -> bytes:
        """Adds a batch, and returns the position to store with its changes."""
        self._records += record_count
        file_bytes = self._write_frame(judged) if self._keeps_verdicts else None
        return msgspec.json.encode(_Position(self._scan, self._records, file_bytes, uncorrected))

    def require_all_replayed(self) -> None:
        if self._records < self.records_to_replay:
            raise self._refusal(f"this input has only {self._records:,}", "run it again on the input as it was")

    def delete(self) -> None:
        """Deletes the file. Call it once the index holds no position."""
        with writing(self._path):
            self._path.unlink(missing_ok=True)

    def close(self) -> None:
        if self._file:
            with writing(self._path):
                self._file.close()

    def _open_for_replay(self, earlier: _Position, file_bytes: int) -> None:
        if earlier.scan.first_record != self._scan.first_record:
            raise self._refusal("this is another input", "finish that scan first, by running it again")
        if earlier.scan.settings != self._scan.settings:
            raise self._refusal("it had other options", "run it again with the options that it had")
        if not self._path.is_file() or self._path.stat().st_size < file_bytes:
            raise self._damage()
        with writing(self._path):
            self._file = self._path.open("r+b")
        self.records_to_replay, self.uncorrected = earlier.records, earlier.uncorrected
        log.info("resuming an interrupted scan, which had judged %s records", f"{earlier.records:,}")

    def _read_frame(self) -> list[RecordUpdate]:
        assert self._file
        length = int.from_bytes(self._file.read(_LENGTH_BYTES))
        try:
            rows, story_updates = _FRAME.decode(self._file.read(min(length, self._path.stat().st_size)))
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self._damage() from None
        self._unreplayed.extend(Verdict(*row) for row in rows)
        return story_updates

    def _write_frame(self, judged: Judged) -> int:
        """Returns the file's new length."""
        frame = msgspec.msgpack.encode((list(map(astuple, judged.verdicts)), judged.story_updates))
        with writing(self._path):
            if self._file is None:
                self._file = self._path.open("wb")
            if not self._has_appended:
                self._file.truncate()  # An interrupted scan may have written a frame that the index never took in.
                self._has_appended = True
            self._file.write(len(frame).to_bytes(_LENGTH_BYTES))
            self._file.write(frame)
            self._file.flush()
            return self._file.tell()

    def _damage(self) -> StateError:
        return self._refusal(f"its verdicts in {self._path} are missing or damaged", "restore that file")

    def _refusal(self, cause: str, remedy: str) -> StateError:
        assert self._earlier
        return StateError(
            f"state directory {self._state} holds the first {self._earlier.records:,} records of an interrupted scan "
            f"of {self._earlier.scan.inputs}, and {cause}; {remedy}, or use a new --state, "
            "or add --no-resume to count those records as delivered"
        )
