"""How long the index remembers, and in how much memory."""

from dataclasses import dataclass
from datetime import timedelta

from streamdedup.errors import SettingsError
from streamdedup.settings import parse_size, parse_window, setting

LEAST_MEMORY = 16 << 20
# Compared by identity: this very object means that the user named no window, so a state directory keeps its own.
DEFAULT_WINDOW = timedelta(days=7)
# In milliseconds: a window that outlasts any clock, and the largest whole number that any reader of JSON takes exactly.
UNLIMITED = 1 << 53


def milliseconds_in(window: timedelta | None) -> int:
    """Returns a window as it is stored."""
    return UNLIMITED if window is None else min(window // timedelta(milliseconds=1), UNLIMITED)


@dataclass(frozen=True, init=False)
class IndexSettings:
    """Index"""

    window: timedelta | None = setting(
        DEFAULT_WINDOW,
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

    def __init__(self, window: timedelta | str | None = DEFAULT_WINDOW, memory: int | str = 256 << 20) -> None:
        """Takes each value as the command line does too, such as `"30d"` and `"1GB"`."""
        window = parse_window(window) if isinstance(window, str) else window
        memory = parse_size(memory) if isinstance(memory, str) else memory
        if not isinstance(window, timedelta | None):
            raise SettingsError(f"window must be a timedelta, None or text such as '30d', not {window!r}")
        if window is not None and window < timedelta(milliseconds=1):
            raise SettingsError("window must be at least 1ms")
        if not isinstance(memory, int) or memory < LEAST_MEMORY:
            raise SettingsError(f"memory must be a whole number of bytes, and at least {LEAST_MEMORY >> 20}MB")
        object.__setattr__(self, "window", window)
        object.__setattr__(self, "memory", memory)
