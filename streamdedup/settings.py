"""How each part declares its settings, so that the command line can offer them without knowing the part."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from streamdedup.errors import SettingsError

_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_BYTES_IN = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


@dataclass(frozen=True)
class OptionSpec:
    """How one field of a settings class is offered to users."""

    help: str
    name: str | None = None
    short: str | None = None
    metavar: str | None = None
    parse: Callable[[str], Any] | None = None
    shown_default: str | None = None


def setting(default: Any, help: str, **option: Any) -> Any:
    """Declares a dataclass field that is also a flag, a variable and a TOML key. `option` is as in `OptionSpec`."""
    metadata = {"option": OptionSpec(help, **option)}
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=metadata, repr=False)  # May hold secrets.
    return field(default=default, metadata=metadata)


def parse_duration(text: str) -> timedelta:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d|w)", text.strip().lower())
    seconds = float(match[1]) * _SECONDS_IN[match[2]] if match else 0
    if not 0.001 <= seconds <= 100 * 365 * _SECONDS_IN["d"]:
        raise SettingsError(f"{text!r} is not a duration from 1ms to 100 years, such as 50ms, 90s, 30m, 12h or 7d")
    return timedelta(seconds=seconds)


def parse_window(text: str) -> timedelta | None:
    return None if text.strip().lower() == "unlimited" else parse_duration(text)


def parse_size(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", text.strip().lower())
    if not match:
        raise SettingsError(f"{text!r} is not a size such as 900KB, 512MB or 2GB")
    return int(float(match[1]) * _BYTES_IN[match[2]])
