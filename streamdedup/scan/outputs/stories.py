"""`--stories-out`: the last record of each story, as a compacted story topic would have it before any tombstone."""

from pathlib import Path

from streamdedup.errors import SettingsError
from streamdedup.scan.batch import ScannedBatch
from streamdedup.scan.outputs.base import Output
from streamdedup.scan.scratch import keeping, open_scratch_database
from streamdedup.scan.writing import content_suffix, create, writing

_SCHEMA = "CREATE TABLE stories (story TEXT PRIMARY KEY, record BLOB) WITHOUT ROWID"
# The order must not depend on where batches began, which differs when a scan is resumed.
_LARGEST_FIRST = "SELECT record FROM stories ORDER BY json_extract(CAST(record AS TEXT), '$.messages') DESC, story"


class StoryFile(Output):
    """Writes JSON Lines once the scan has ended, since any story may still grow until then."""

    def __init__(self, path: Path) -> None:
        if content_suffix(path) in (".csv", ".tsv", ".parquet", ".xlsx"):
            raise SettingsError(f"--stories-out writes JSON Lines; name it {path.stem}.jsonl")
        self._path = path
        self._file = create(path)
        self._database = open_scratch_database(_SCHEMA)

    def write(self, batch: ScannedBatch) -> None:
        records = [(story, record) for story, record in batch.story_updates if record is not None]
        with keeping("the stories' records"):
            self._database.executemany("INSERT OR REPLACE INTO stories VALUES (?, ?)", records)

    def finish(self) -> None:
        with keeping("the stories' records"), writing(self._path):
            self._file.writelines(record + b"\n" for [record] in self._database.execute(_LARGEST_FIRST))

    def close(self) -> None:
        self._database.close()
        with writing(self._path):
            self._file.close()
