"""An editor who corrects some withheld messages just before each fault, and all of them again at the end."""

import threading

from streamdedup.decisions.corrections import Correction
from streamdedup.kafka.cluster import Cluster
from streamdedup.service.corrections.desk import CorrectionDesk
from streamdedup.service.settings import AppSettings, Names
from tests.chaos.feed import Feed
from tests.chaos.plan import PATIENCE_SECONDS
from tests.chaos.topics import Topics

_PAIRS_IN_A_ROUND = 6


class Editor:
    """Its messages have scopes of their own, so that what the judge learns from them leaves the rest alone."""

    def __init__(self, feed: Feed, topics: Topics) -> None:
        self._feed, self._topics = feed, topics
        self._corrections: list[Correction] = []
        self._submitted = 0

    def send_copies(self) -> None:
        """Sends a few articles with a copy each. The key of every third copy is then deleted."""
        for number in range(_PAIRS_IN_A_ROUND):
            name, scope, records = self._feed.pair_to_correct(is_deleted=number % 3 == 2)
            self._topics.send(records)
            self._corrections.append(Correction(name, scope, "unique"))

    def correct(self) -> None:
        """Does not wait, so that the fault finds these on their way."""
        self._desk().submit(self._corrections[self._submitted :])
        self._submitted = len(self._corrections)

    def correct_all_again(self, sources: dict[str, str]) -> None:
        """Waits for them. `sources` are by id: a message that has left the window can be named only with its source."""
        desk = self._desk()
        tickets = desk.submit(
            [Correction(each.id, each.scope, "unique", sources[each.id]) for each in self._corrections]
        )
        assert None not in desk.outcomes(tickets, PATIENCE_SECONDS), "corrections are not being applied"

    def _desk(self) -> CorrectionDesk:
        """A new one each time, since a client that lives through a broker's restart can stall."""
        settings = AppSettings(tuple(self._topics.address.split(",")), self._topics.app)
        return CorrectionDesk(Cluster(settings, threading.Event()), Names(self._topics.app))
