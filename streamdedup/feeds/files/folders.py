"""Which files of a folder or an archive are read, and in what order."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import NoReturn

from streamdedup.errors import InputError

# Hidden files, the lock files of Office, the notes that macOS adds to an archive, and Spark's marker of a finished job.
_HOUSEKEEPING = re.compile(r"\..*|~\$.*|__MACOSX|_SUCCESS", re.DOTALL)


def is_housekeeping(path: str) -> bool:
    """Whether a program made this file, or a folder on its path, for its own use."""
    return any(_HOUSEKEEPING.fullmatch(part) for part in PurePosixPath(path).parts if part != "..")


def natural_order(path: str) -> tuple[str, str]:
    """A sort key that puts `2` before `10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path), path


def files_under(folder: Path) -> list[Path]:
    """Lists a folder and its subfolders. Raises InputError if one cannot be listed."""
    found = []
    for parent, subfolders, names in os.walk(folder, onerror=refuse_path):
        subfolders[:] = [name for name in subfolders if not is_housekeeping(name)]
        found += [Path(parent, name) for name in names if not is_housekeeping(name)]
    return sorted(filter(Path.is_file, found), key=lambda path: natural_order(str(path)))


def refuse_path(error: OSError) -> NoReturn:
    raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
