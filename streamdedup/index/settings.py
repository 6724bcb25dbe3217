"""How long the index remembers, and in how much memory."""

from dataclasses import dataclass
from datetime import timedelta

from streamdedup.errors import SettingsError
from streamdedup.settings import parse_size, parse_window, setting

LEAST_MEMORY = 16 << 20


@dataclass(frozen=True)
class IndexSettings:
    """Index"""

    window: timedelta | None = setting(
        timedelta(days=7),
        "How long a message suppresses its copies, or `unlimited`.",
        parse=parse_window,
        metavar="DURATION",
        shown_default="7d",
    )
    memory: int = setting(
        256 << 20,
        "Cap on the index's caches and write buffers.",
        parse=parse_size,
        metavar="SIZE",
        shown_default="256MB",
    )

    def __post_init__(self) -> None:
        if self.window is not None and self.window < timedelta(milliseconds=1):
            raise SettingsError("window must be at least 1ms")
        if self.memory < LEAST_MEMORY:
            raise SettingsError(f"memory must be at least {LEAST_MEMORY >> 20}MB")
