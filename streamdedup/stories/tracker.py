"""The engine's one way into this part: it gives each message a story, and keeps the stories' records."""

from collections.abc import Sequence
from typing import NamedTuple

from streamdedup.index.store import Store, Writes
from streamdedup.kernels.jit import Array
from streamdedup.model import Document
from streamdedup.stories.features import describe, text_lengths
from streamdedup.stories.ledger import Ledger
from streamdedup.stories.links import Links, RecordUpdate, follow_links, number_versions
from streamdedup.stories.outlets import outlets_of
from streamdedup.stories.settings import StorySettings
from streamdedup.stories.table import Entry, ExpiringTable, read_cursors


class Assignment(NamedTuple):
    """Each message's story and version, what that changes in the store, and the records that it changes.

    If records are kept, it also has each message's outlet and the length of its text.
    """

    stories: Array
    versions: Array
    writes: Writes
    records: Sequence[RecordUpdate]
    outlets: Sequence[str] = ()
    lengths: Sequence[int] = ()


class StoryTracker:
    """Reads the store and never writes to it: the engine writes its changes with the rest of the batch.

    Unless it `keeps_records`, its `ledger` stays empty. Any thread may call it.
    Every method blocks on RocksDB and may raise `StateError`.
    """

    def __init__(self, settings: StorySettings, store: Store, keeps_records: bool) -> None:
        self._settings, self._store, self._keeps_records = settings, store, keeps_records
        self._versions = ExpiringTable(store, b"v")
        self.ledger = Ledger(store, settings.preferences)
        self._event_pages = ExpiringTable(store, b"p")
        self._tables = self._versions, self.ledger.table, self._event_pages
        self.read_cursors()
        self._events = None
        if settings.stories == "events":
            from streamdedup.stories.events.matcher import EventMatcher  # Its kernels are loaded only when needed.

            self._events = EventMatcher(self._event_pages, settings.event_horizon)

    def assign(
        self, links: Links, documents: Sequence[Document], features: Sequence[bytes], alone: bool = False
    ) -> Assignment:
        """Gives each message of a batch its story and version. The batch may be empty, and still yield tombstones.

        With `alone`, each message is treated as if the others were not there, and there are no changes or records.
        """
        # 1. A copy or an update takes the story of the message that it is linked to. Any other opens one.
        stories, linked_versions = follow_links(links), links.linked_versions.copy()

        # 2. With `--stories events`, a message that would open one may join that of the same event instead.
        pages: dict[int, Entry] = {}
        first_needed_page = 0
        if self._events:
            placed = self._events.match(links, documents, features, stories, alone)
            stories, pages, first_needed_page = placed.stories, placed.pages, placed.first_needed
            linked_versions[placed.joined_rows] = 1  # Joining by event is like updating the story's first version.

        # 3. Each unique message is the next version of its story.
        versions, highest = number_versions(self._versions, links, stories, linked_versions, alone)
        if alone:
            return Assignment(stories, versions, {}, [])

        # 4. Update every table, whatever the settings: what earlier settings stored still has to expire.
        writes: Writes = {}
        self._event_pages.update(pages, max(links.first_live_after, first_needed_page), writes)
        self._versions.update(highest, links.first_live_after, writes)
        if not self._keeps_records:
            return Assignment(stories, versions, writes, ())
        outlets, lengths = outlets_of(documents), text_lengths(features)
        records = self.ledger.count(links, documents, outlets, lengths, stories, versions, writes)
        return Assignment(stories, versions, writes, records, outlets, lengths)

    def read_cursors(self) -> None:
        """Call it whenever the stories' part of the store has changed, from the thread that changed it."""
        read_cursors(self._store, self._tables)

    def reread_events(self) -> None:
        """Drops the events held in memory. Call it after older pages of them were rewritten, as a purge does."""
        if self._events:
            self._events.start_again()

    def first_needed_number(self, first_live: int) -> int:
        """Returns the document number from which the changelog must be kept.

        It is below `first_live` while something has expired and is yet to be removed, as a story is by its tombstone.
        """
        cursors = [table.cursor for table in self._tables]
        return min([first_live, *(cursor for cursor in cursors if cursor is not None)])

    def warm_up(self) -> None:
        """Compiles the kernels that these settings need, so that the first batch does not wait for them."""
        describe([Document("", "")], self._settings)
        if self._events:
            self._events.warm_up()
