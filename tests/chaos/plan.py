"""What a chaos run does: its topology, its feed and its faults."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from tests.support.process import STREAMDEDUP

ROLES = {"single": ("all", "all"), "sharded": ("decide", "decide", "fingerprint", "fingerprint")}
FAILOVER_SECONDS = 3
PATIENCE_SECONDS = 300  # Any longer wait counts as a hang.

# Each name is a method of `Faults`. Those that are listed twice come up twice as often.
SHORT_DECK = ("kill", "freeze", "wipe", "terminate", "restart_broker", "cut_network")
FULL_DECK = (
    *SHORT_DECK,
    *("kill", "freeze"),
    *("kill_leader", "kill_group_coordinator", "kill_transaction_coordinator", "lose_quorum"),  # On three brokers.
    *("slow_pages", "kill_html_workers", "wrong_dates"),
)


@dataclass(frozen=True)
class Plan:
    """The seed fixes the messages and the sequence of faults. Where each fault lands is left to the scheduler."""

    topology: str
    seed: int
    faults: int
    burst: int  # The messages that are sent before each fault, and after the last.
    deck: Sequence[str] = SHORT_DECK
    seconds: float = math.inf  # No fault begins later than this.
    batch_size: int = 200
    window_seconds: int = 3600  # Of the feed's own clock.
    html_share: float = 0
    stories: str = "copies"
    longest_pause: float = 0.15  # From a commit to the fault. Longer than a batch takes, so that any step can be hit.
    corrects: bool = True  # With corrections, and a last check of the decision log after a lost disk.
    entry: Sequence[str] = STREAMDEDUP

    @property
    def window_ms(self) -> int:
        return 1000 * self.window_seconds

    def deal(self) -> list[str]:
        """Faults are dealt like cards, so that each pass through the deck meets every kind."""
        chance = random.Random(self.seed)
        dealt: list[str] = []
        while len(dealt) < self.faults:
            hand = self.deck[: self.faults - len(dealt)]
            dealt += chance.sample(hand, len(hand))
        return dealt
