"""Opening and writing files, with failures that name the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from streamdedup.errors import StreamdedupError

_COMPRESSED = (".gz", ".zst", ".bz2", ".xz")


@contextmanager
def writing(name: object) -> Iterator[None]:
    """Turns an OSError into a StreamdedupError about `name`. A closed pipe is no failure, and passes through."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StreamdedupError(f"cannot write {name}: {error.strerror or error}") from None


def create(path: Path) -> BinaryIO:
    """Opens an empty file, compressed if its name says so."""
    with writing(path):
        if path.suffix.lower() not in _COMPRESSED:
            return path.open("wb")
        from xopen import xopen

        return xopen(path, "wb", threads=0, format=path.suffix.lower()[1:])


def content_suffix(path: Path) -> str:
    """Returns the suffix that names the format, in lower case: `.csv` for `clean.CSV.gz`."""
    inner = path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path
    return inner.suffix.lower()
