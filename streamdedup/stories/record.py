"""A story's record, as the story topic, `scan --stories-out` and the API give it."""

import msgspec

from streamdedup.kernels.jit import Array


class Mention(msgspec.Struct, frozen=True, gc=False):
    """One message of a story. `time` is in milliseconds since the Unix epoch. `outlet` is empty if unknown."""

    id: str
    outlet: str
    time: int | None
    source: str


class StoryRecord(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """What is known of one story.

    `messages` counts all of its messages, and `copies` the duplicates among them. `outlets` counts distinct outlets,
    and `outlet_names` names the first few. `first` and `latest` go by the messages' times. `version` is that of the
    newest unique message. `best` is there only with `--prefer`.
    """

    story: str
    scope: str
    title: str
    messages: int
    copies: int
    outlets: int
    outlet_names: list[str]
    first: Mention
    latest: Mention
    longest: Mention
    version: int
    best: Mention | None = None


class TopStory(msgspec.Struct, frozen=True, gc=False):
    """A story, and how many of its messages came in the period asked about.

    `title` is the record's or, if that has none, the start of a message's text.
    """

    record: StoryRecord
    recent: int
    title: str


_DECODER = msgspec.json.Decoder(StoryRecord)


def decode_record(value: bytes) -> StoryRecord:
    """Raises `msgspec.DecodeError` if `value` is not a story's record."""
    return _DECODER.decode(value)


def story_name(story: int) -> str:
    """Returns a story's id as users see it."""
    return f"{story:016x}"


def story_names(stories: Array) -> list[str]:
    """Returns the id of each story as users see it."""
    return stories.astype(">u8").tobytes().hex(" ", 8).split()
