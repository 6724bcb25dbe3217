"""The running counts behind one story's record."""

import msgspec

from streamdedup.stories.outlets import add_outlet, count_outlets
from streamdedup.stories.record import Mention, StoryRecord, story_name

_NAMED_OUTLETS = 10
_LONGEST_LABEL = 2048
_LONGEST_NAME = 160


class Member(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """What a tally keeps of one message. `length` is that of its text."""

    id: str
    outlet: str
    time: int | None
    source: str
    length: int

    @classmethod
    def of(cls, id: str, outlet: str, time: int, source: str, length: int) -> "Member":
        """`time` is -1 if unknown."""
        known_time = None if time == -1 else time
        return cls(storable(id), storable(outlet, _LONGEST_NAME), known_time, storable(source), length)

    def mention(self) -> Mention:
        return Mention(self.id, self.outlet, self.time, self.source)


class Tally(msgspec.Struct, array_like=True, gc=False):
    """Its size is bounded, however many messages it has counted.

    Most stories have one message, so `latest` and `longest` are None until a second is counted.
    """

    scope: str
    first: Member
    latest: Member | None = None
    longest: Member | None = None
    title: str = ""
    version: int = 0
    messages: int = 0
    copies: int = 0
    outlet_names: list[str] = []
    outlet_sketch: list[int] = []

    def count(self, message: Member, is_unique: bool, version: int, title: str) -> None:
        """Adds a message. Of two with the same time the earlier to arrive is `first`, and the later is `latest`."""
        self.messages += 1
        if not is_unique:
            self.copies += 1
        self.version = max(self.version, version)
        if title and not self.title:
            self.title = storable(title, _LONGEST_NAME)
        is_new_outlet = message.outlet and add_outlet(self.outlet_sketch, message.outlet)
        if is_new_outlet and len(self.outlet_names) < _NAMED_OUTLETS:
            self.outlet_names.append(message.outlet)
        if message is not self.first:
            self._rank(message)

    def to_json(self, story: int) -> bytes:
        first = self.first.mention()
        record = StoryRecord(
            story=story_name(story),
            scope=self.scope,
            title=self.title,
            messages=self.messages,
            copies=self.copies,
            outlets=count_outlets(self.outlet_sketch),
            outlet_names=self.outlet_names,
            first=first,
            latest=self.latest.mention() if self.latest else first,
            longest=self.longest.mention() if self.longest else first,
            version=self.version,
        )
        return msgspec.json.encode(record)

    def _rank(self, message: Member) -> None:
        """A message with no time is `first` or `latest` only among others with none."""
        latest, longest = self.latest or self.first, self.longest or self.first
        is_later = latest.time is None or (message.time is not None and message.time >= latest.time)
        self.latest = message if is_later else latest
        self.longest = message if message.length > longest.length else longest
        if message.time is not None and (self.first.time is None or message.time < self.first.time):
            self.first = message


def storable(text: str, longest: int = _LONGEST_LABEL) -> str:
    """Cuts `text` to a bounded length, and replaces lone surrogates, which UTF-8 cannot hold."""
    text = text[:longest]
    return text if text.isascii() else text.encode(errors="replace").decode()
