"""How messages are grouped into stories."""

import re
from dataclasses import dataclass
from typing import Literal

from streamdedup.errors import SettingsError
from streamdedup.settings import setting

LONGEST = "longest"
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
    prefer: str = setting(
        "",
        "Name each story's best message in its record: that of the first of these outlets to have carried it. "
        "Failing that it is the earliest or, if the list ends in `longest`, the longest.",
        metavar="OUTLET,...",
    )

    @property
    def preferences(self) -> list[str]:
        """The names in `prefer`."""
        return [name.strip() for name in re.split("[,，]", self.prefer) if name.strip()]

    def __post_init__(self) -> None:
        if not isinstance(self.prefer, str):
            raise SettingsError(f"prefer must be text such as 'wire.example,longest', not {self.prefer!r}")
        if LONGEST in self.preferences[:-1]:
            raise SettingsError("`longest` must come last in prefer, since every story has a longest message")
        if self.stories not in ("copies", "events"):
            raise SettingsError(f"stories must be copies or events, not {self.stories!r}")
        if not 1 <= self.event_horizon <= _LONGEST_HORIZON:
            raise SettingsError(f"event-horizon must be from 1 to {_LONGEST_HORIZON:,}")
