"""How messages are grouped into stories."""

from dataclasses import dataclass
from typing import Literal

from streamdedup.settings import setting


@dataclass(frozen=True)
class StorySettings:
    """Stories"""

    stories: Literal["copies", "events"] = setting(
        "copies", "What a story holds: a message's copies and updates, or also the same event in other words."
    )
    # The command sets these two, by whether anything will read the stories' records.
    keeps_records: bool = False
    keeps_titles: bool = False
