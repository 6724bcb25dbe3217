"""The folders that hold an index. They are private to their user, since an index holds the messages' text."""

import fcntl
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

_TEMPORARY_PREFIX = "streamdedup-index-"
_PRIVATE = 0o700


def make_private(path: Path) -> None:
    """Creates a folder and its missing parents for this user alone, or closes one that exists. Raises `OSError`."""
    for folder in reversed([path, *path.parents]):
        if not folder.exists():
            folder.mkdir(_PRIVATE, exist_ok=True)
    with suppress(PermissionError):  # Another user's, as on a volume that is shared through a group.
        path.chmod(_PRIVATE)


class TemporaryFolder:
    """A new folder at `path`, which lasts until `remove` is called or the object is collected.

    Its process holds a lock on it. That is how `remove_abandoned` tells that it is in use.
    """

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=_TEMPORARY_PREFIX))
        lock = os.open(self.path, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX)
        self.remove = weakref.finalize(self, _remove, self.path, lock, os.getpid())


def remove_abandoned() -> None:
    """Removes this user's temporary folders whose processes were killed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_TEMPORARY_PREFIX}*"):
        with suppress(OSError):  # It is in use, is another user's, or has just gone.
            _remove_if_abandoned(folder)


def _remove_if_abandoned(folder: Path) -> None:
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        # An empty one may be new, and about to be locked.
        if os.fstat(lock).st_uid == os.getuid() and any(folder.iterdir()):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
    finally:
        os.close(lock)


def _remove(folder: Path, lock: int, owner_process: int) -> None:
    if os.getpid() == owner_process:  # A forked child inherits this clean-up, but not the folder.
        shutil.rmtree(folder, ignore_errors=True)
    os.close(lock)
