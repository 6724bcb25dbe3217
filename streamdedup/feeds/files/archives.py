"""Folders, and zip and tar archives: which of their files are read, and in what order."""

import os
import re
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO, NoReturn

from streamdedup.errors import InputError
from streamdedup.feeds.files.base import FileFormat, InputFile, printable_name
from streamdedup.feeds.files.streams import Stream, refuse_inflation

# Hidden files, the lock files of Office, the notes that macOS adds to an archive, and Spark's marker of a finished job.
_HOUSEKEEPING = re.compile(r"\..*|~\$.*|__MACOSX|_SUCCESS", re.DOTALL)

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ZIP_SIGNATURE = b"PK\x03\x04"
OLD_OFFICE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_ZIP_SIGNATURES = (ZIP_SIGNATURE, b"PK\x05\x06")  # The second is an archive with nothing in it.
_TAR_SIGNATURES = (b"ustar\0", b"ustar ")
# A zip whose first member, named 30 bytes in, is a part of an Office or OpenDocument file.
_OFFICE_FILE = re.compile(
    rb"PK\x03\x04.{26}(?:\[Content_Types\]\.xml|mimetypeapplication/|_rels/|docProps/|xl/|word/|ppt/)", re.DOTALL
)
_ENCRYPTED_FLAG = 1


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


def is_office_file(file: InputFile) -> bool:
    return _OFFICE_FILE.match(file.head) is not None


def _is_zip(file: InputFile) -> bool:
    return file.head.startswith(_ZIP_SIGNATURES) and not is_office_file(file) and file.suffix not in WORKBOOK_SUFFIXES


def _is_tar(file: InputFile) -> bool:
    return file.head[257:263] in _TAR_SIGNATURES


def _read_zip(file: InputFile) -> Iterator[InputFile]:
    try:
        with file.stream.random_access() as content, zipfile.ZipFile(content) as archive:
            for entry in sorted(archive.infolist(), key=lambda entry: natural_order(entry.filename)):
                if entry.filename.endswith("/") or is_housekeeping(entry.filename):
                    continue
                if entry.flag_bits & _ENCRYPTED_FLAG:
                    raise InputError(f"{file.name} has a password; unpack it and scan the folder")
                if entry.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):  # zipfile inflates these in one go.
                    refuse_inflation(file.name, entry.compress_size, entry.file_size)
                with archive.open(entry) as member:
                    yield _inside(file, entry.filename, member)
    except NotImplementedError:
        raise InputError(f"{file.name} is compressed in an unusual way; unpack it and scan the folder") from None
    except (zipfile.BadZipFile, OSError, ValueError):
        raise InputError(f"{file.name}: the zip archive is damaged or cut short") from None


def _read_tar(file: InputFile) -> Iterator[InputFile]:
    try:
        with file.stream.random_access() as content, tarfile.open(fileobj=content, mode="r:") as archive:
            entries = archive.getmembers()
            content.seek(archive.offset)
            if content.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError  # tarfile takes a missing or damaged header for the end.
            for entry in sorted(entries, key=lambda entry: natural_order(entry.name)):
                if entry.isdir() or is_housekeeping(entry.name):
                    continue
                if (entry.isfile() or entry.islnk()) and (member := archive.extractfile(entry)):
                    yield _inside(file, entry.name, member)
                else:
                    file.skipped["links and devices in a tar archive"] += 1
    except (tarfile.TarError, OSError, ValueError, KeyError):
        raise InputError(f"{file.name}: the tar archive is damaged or cut short") from None


def _inside(archive: InputFile, path: str, member: IO[bytes]) -> InputFile:
    name = f"{archive.name}/{printable_name(PurePosixPath(path))}"
    return replace(archive, stream=Stream(member, name, archive.stream.block_bytes), in_folder=True)


ZIP = FileFormat("zip", _read_zip, has_signature=_is_zip, is_archive=True)
TAR = FileFormat("tar", _read_tar, has_signature=_is_tar, suffixes=(".tar", ".tgz"), is_archive=True)
