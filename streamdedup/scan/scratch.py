"""A temporary SQLite database, for what an output must keep until the scan ends without holding it in memory."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from streamdedup.errors import StreamdedupError


def open_scratch_database(schema: str) -> sqlite3.Connection:
    """SQLite keeps a database with no name under TMPDIR, and deletes it even if the process is killed."""
    database = sqlite3.connect("")
    database.executescript(schema)
    return database


@contextmanager
def keeping(what: str) -> Iterator[None]:
    """Explains a failure of a scratch database, which in practice is a full disk."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StreamdedupError(f"cannot keep {what}: {error}; set TMPDIR to a larger disk") from None
