"""How messages are grouped into stories."""

from dataclasses import dataclass
from typing import Literal

from streamdedup.errors import SettingsError
from streamdedup.settings import setting

_LONGEST_HORIZON = 10_000_000


@dataclass(frozen=True)
class StorySettings:
    """Stories"""

    stories: Literal["copies", "events"] = setting(
        "copies", "What a story holds: a message's copies and updates, or also the same event in other words."
    )
    event_horizon: int = setting(
        100_000, "How many of the latest unique messages are searched for the same event.", metavar="COUNT"
    )
    # These two have no effect.
    keeps_records: bool = False
    keeps_titles: bool = False

    def __post_init__(self) -> None:
        if self.stories not in ("copies", "events"):
            raise SettingsError(f"stories must be copies or events, not {self.stories!r}")
        if not 1 <= self.event_horizon <= _LONGEST_HORIZON:
            raise SettingsError(f"event-horizon must be from 1 to {_LONGEST_HORIZON:,}")
