"""Reads the lists that a user supplies: a dictionary, stop words, an IDF table."""

import hashlib
from pathlib import Path

from streamdedup.errors import SettingsError


def read_text(path: Path) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8; save it in that encoding") from None


def read_lines(path: Path | None) -> list[str]:
    """Returns the lines that are not blank, or none if there is no file."""
    if not path:
        return []
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def digest(path: Path | None) -> str:
    """Names a list by its content, so that moving the file changes nothing and editing it is noticed."""
    if not path:
        return "none"
    content = "\n".join(read_lines(path)).encode()
    return "sha256:" + hashlib.sha256(content).hexdigest()[:16]
