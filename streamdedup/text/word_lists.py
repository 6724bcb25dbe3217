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
    return [line.strip() for line in read_text(path).splitlines() if line.strip()] if path else []


def digest(path: Path | None) -> str:
    """Names a list by its content, so that moving the file changes nothing and editing it is noticed."""
    return "sha256:" + hashlib.sha256("\n".join(read_lines(path)).encode()).hexdigest()[:16] if path else "none"
