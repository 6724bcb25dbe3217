"""Keeps a tally for each story in the window, and says which records a batch changes."""

from collections.abc import Collection, Iterator, Sequence

import msgspec

from streamdedup.index.store import Store
from streamdedup.kernels.jit import Array
from streamdedup.model import Document
from streamdedup.stories.features import text_length
from streamdedup.stories.links import Links, RecordUpdate
from streamdedup.stories.outlets import outlet_of
from streamdedup.stories.record import story_name
from streamdedup.stories.table import ExpiringTable
from streamdedup.stories.tally import Member, Tally, storable
from streamdedup.stories.writes import Writes

_READ_AT_ONCE = 1024
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Tally).decode


class Ledger:
    """A story stays in the window for as long as its last message does, unique or not. Any thread may call it."""

    def __init__(self, store: Store, keeps_titles: bool) -> None:
        self.table = ExpiringTable(store, b"t")
        self._keeps_titles = keeps_titles

    def count(
        self,
        links: Links,
        documents: Sequence[Document],
        features: Sequence[bytes],
        stories: Array,
        versions: Array,
        writes: Writes,
    ) -> list[RecordUpdate]:
        """Adds the batch's changes to `writes`. Returns tombstones, and the record of each story in the batch."""
        stored = self.table.get(set(stories.tolist()))
        tallies = {story: _decode(value) for story, (_, value) in stored.items()}
        stamps = {story: stamp for story, (stamp, _) in stored.items()}

        columns = stories, versions, links.numbers, links.first_live, links.times, links.is_unique
        rows = zip(documents, *(column.tolist() for column in columns), strict=True)
        for row, (document, story, version, number, first_live, time, is_unique) in enumerate(rows):
            message = Member.of(document.id, outlet_of(document), time, document.source, text_length(features[row]))
            if story not in stamps or stamps[story] < first_live:
                earlier_versions = version - 1 if is_unique else version
                tallies[story] = _open_tally(links, row, document.scope, message, earlier_versions)
            tallies[story].count(message, is_unique, version, document.title if self._keeps_titles else "")
            stamps[story] = number

        entries = {story: (stamps[story], _encode(tally)) for story, tally in tallies.items()}
        expired = self.table.update(entries, links.first_live_after, writes)
        records: list[RecordUpdate] = [(story_name(story), None) for story in expired]
        records += [(story_name(story), tally.to_json(story)) for story, tally in tallies.items()]
        return records

    def remove_titles(self, stories: Collection[int], writes: Writes) -> list[RecordUpdate]:
        """Adds the changes to `writes`, and returns the records that had a title."""
        records: list[RecordUpdate] = []
        for story, (stamp, value) in self.table.get(stories).items():
            tally = _decode(value)
            if tally.title:
                tally.title = ""
                self.table.replace(story, (stamp, _encode(tally)), writes)
                records.append((story_name(story), tally.to_json(story)))
        return records

    def record(self, story: int, first_live: int) -> bytes | None:
        entry = self.table.get([story]).get(story)
        if entry is None or entry[0] < first_live:
            return None
        return _decode(entry[1]).to_json(story)

    def records(self, first_live: int) -> Iterator[bytes]:
        for story, (stamp, value) in self.table.items(read_at_once=_READ_AT_ONCE):
            if stamp >= first_live:
                yield _decode(value).to_json(story)


def _open_tally(links: Links, row: int, scope: str, message: Member, earlier_versions: int) -> Tally:
    """Starts a story's tally, to which `message` is yet to be added.

    The story may have begun before records were kept. Then only its `earlier_versions` can be counted after the fact,
    and the stored message that this one is linked to stands as its first.
    """
    first = message
    if earlier_versions and links.linked_versions[row]:
        id, source, time = links.describe_linked(row)
        first = Member.of(id, "", time, source, 0)
    return Tally(storable(scope), first, messages=earlier_versions)
