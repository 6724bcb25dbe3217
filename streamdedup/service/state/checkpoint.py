"""The record that ends each transaction in the changelog: everything that the next owner needs to go on."""

from collections.abc import Collection, Mapping
from datetime import timedelta
from enum import Enum, auto
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamdedup.compat import upgrade_checkpoint
from streamdedup.errors import BrokerError
from streamdedup.formats import CHANGELOG, require_same
from streamdedup.index.settings import UNLIMITED
from streamdedup.kafka.cluster import UNKNOWN_ID, same_topic
from streamdedup.kafka.records import Bookmark, Partition, Positions
from streamdedup.service.config import AppConfig, shaping_fields

T = TypeVar("T")


class Phase(Enum):
    """Where an app stands towards the one that it `--replaces`."""

    INDEPENDENT = auto()  # It replaces none, or has passed all that its predecessor wrote.
    WARMING_UP = auto()  # The predecessor still writes the output. This app only indexes.
    CATCHING_UP = auto()  # The predecessor is retired. This app writes the output from where that one stopped.


class TopicPositions(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The next offset of each partition. `last_read` is kept only while the broker gives the topic no id."""

    id: str
    offsets: dict[int, int]
    last_read: dict[int, Bookmark] = {}


class FormerInput(Struct, frozen=True, forbid_unknown_fields=True):
    """How far a shard has decided an input topic that was since created anew, or left out of `--input`."""

    topic: str
    id: str
    offsets: dict[int, int]


class Checkpoint(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Stored as JSON. A field at its default is left out."""

    identity: dict[str, str]  # The formats, and the settings that shape fingerprints.
    shards: int
    sharded: bool | None = None  # None while the app is only seeded.
    window: int = 0  # The last owner's, in milliseconds.
    clock: int = 0
    last_number: int = 0
    # What to read next. A shard that reads the handoff topic also notes how far it has seen each input.
    topics: dict[str, TopicPositions] = {}
    replaces: str | None = None  # This app's predecessor.
    ancestors: list[str] = []  # The apps that came before that one.
    silent_until: dict[str, TopicPositions] | None = None  # The predecessor's final positions; empty once passed.
    inherited: dict[str, TopicPositions] = {}  # The same, for good: the predecessor wrote what lies before them.
    has_caught_up: bool = False  # It has all of its records before `silent_until`, though it may never pass that.
    successor: str | None = None  # The app that has retired this one.
    corrections: TopicPositions | None = None  # What to read next in the corrections topic.
    needed_from: int = 0  # A restore needs every transaction whose `last_number` is this or more.
    # Cuts of the changelog up to this offset were made by an owner that left no proof of them. None stands for all.
    start_at_upgrade: int | None = 0
    former_inputs: list[FormerInput] = []
    at_handoff_loss: dict[str, TopicPositions] = {}  # `topics` as they stood when handoff records were last lost.
    stories: str = "copies"  # The last owner's `--stories`.
    prefer: str = ""  # The last owner's `--prefer`.
    fields: dict[str, Any] | None = None  # The last owner's `shaping_fields`.
    story_topic: str | None = None  # The last owner's.
    story_topic_id: str | None = None  # Set once that topic has been given every story.
    problem: str | None = None  # What keeps failing, until the feed moves again. It is for `doctor`.
    stopped: bool = False  # The owner stopped cleanly after this.

    @classmethod
    def of_new_app(cls, config: AppConfig, identity: Mapping[str, str], shards: int) -> "Checkpoint":
        """Returns what a shard's first checkpoint would be under these settings."""
        return cls({}, shards).with_settings(config, identity)

    def with_settings(self, config: AppConfig, identity: Mapping[str, str]) -> "Checkpoint":
        """Returns it with a new owner's settings in place of the last one's."""
        return replace(
            self,
            identity=dict(identity),
            sharded=config.service.is_sharded,
            window=config.window_ms,
            stories=config.stories.stories,
            prefer=config.stories.prefer,
            fields=shaping_fields(config.feed),
            stopped=False,
        )

    @property
    def positions(self) -> Positions:
        return flattened(self.topics)

    @property
    def earlier_apps(self) -> list[str]:
        """Every app that this one has replaced, directly or not."""
        return [*self.ancestors, self.replaces] if self.replaces else []

    @property
    def phase(self) -> Phase:
        if self.replaces is not None and self.silent_until is None:
            return Phase.WARMING_UP
        return Phase.CATCHING_UP if self.silent_until else Phase.INDEPENDENT

    @property
    def takes_corrections(self) -> bool:
        return self.phase is Phase.INDEPENDENT or self.has_caught_up

    def moved(
        self, positions: Positions, topic_ids: Mapping[str, str], last_read: Mapping[Partition, Bookmark] | None = None
    ) -> "Checkpoint":
        """Returns it with `positions` in place of the earlier ones. A topic that was created anew starts afresh."""
        topics = dict(self.topics)
        for name in {name for name, _ in positions}:
            earlier = topics.get(name)
            if earlier is None or not same_topic(earlier.id, topic_ids[name]):
                earlier = TopicPositions(topic_ids[name], {})
            offsets = earlier.offsets | _by_number(positions, name)
            bookmarks = {}
            if topic_ids[name] == UNKNOWN_ID:
                latest = earlier.last_read | _by_number(last_read or {}, name)
                bookmarks = {number: each for number, each in latest.items() if each.offset < offsets[number]}
            topics[name] = TopicPositions(topic_ids[name], offsets, bookmarks)
        return replace(self, topics=topics)

    def require_not_replaced(self, app_id: str) -> None:
        if self.successor:
            raise BrokerError(f"app {app_id} was replaced by {self.successor}; use --app-id {self.successor}")

    def require_fits(self, app_id: str, current: "Checkpoint") -> None:
        """Refuses a process whose settings, given as `current`, differ from those that the app was started with."""
        self.require_not_replaced(app_id)
        way_forward = f"change it back, or start a new app with --app-id NEW --replaces {app_id}"
        require_same(self.identity, current.identity, f"the changelog of app {app_id}", way_forward)
        if None not in (self.sharded, current.sharded) and self.sharded != current.sharded:
            roles = "--role fingerprint and --role decide" if self.sharded else "--role all"
            raise BrokerError(f"app {app_id} runs as {roles}; {way_forward}")
        if self.shards != current.shards:
            raise BrokerError(f"app {app_id} has {self.shards} shard(s), not {current.shards}; {way_forward}")

    def require_window(self, window: int, recover: Collection[str]) -> None:
        """Raises `BrokerError` for a shorter window, unless `recover` allows it.

        A shorter window trims the changelog for good, so it must be meant.
        """
        if window < self.window and "shorten-window" not in recover:
            was = "unlimited" if self.window == UNLIMITED else timedelta(milliseconds=self.window)
            raise BrokerError(
                f"the app's window is {was}, and a shorter one erases older documents for good; "
                "set --window back, or start once with --recover shorten-window"
            )

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, value: bytes) -> "Checkpoint":
        """Raises `BrokerError` for an unknown field or a newer format."""
        try:
            checkpoint = msgspec.convert(upgrade_checkpoint(msgspec.json.decode(value, type=dict)), cls, str_keys=True)
            format = int(checkpoint.identity.get("format", 1))
        except (msgspec.DecodeError, ValueError):
            raise BrokerError(
                "the changelog has a checkpoint that this release cannot read; use a newer release or another --app-id"
            ) from None
        if format > CHANGELOG:
            raise BrokerError(
                f"the changelog has format {format}, and this release reads up to {CHANGELOG}; use a newer release"
            )
        return checkpoint


def _by_number(values: Mapping[Partition, T], topic: str) -> dict[int, T]:
    """Returns one topic's values, by the number of the partition."""
    return {number: value for (name, number), value in values.items() if name == topic}


def flattened(topics: Mapping[str, TopicPositions]) -> Positions:
    return {(name, number): offset for name, topic in topics.items() for number, offset in topic.offsets.items()}


def furthest(checkpoints: list[Checkpoint], topic_ids: Mapping[str, str]) -> dict[str, TopicPositions]:
    """Returns how far any shard has come in each topic.

    If no shard has seen a topic, but one saw an earlier topic of that name, it gives those positions with that id.
    """
    merged: dict[str, TopicPositions] = {}
    for name, topic_id in topic_ids.items():
        seen = [checkpoint.topics[name] for checkpoint in checkpoints if name in checkpoint.topics]
        if current := [each for each in seen if same_topic(each.id, topic_id)]:
            # Sorted, so that each partition's greatest comes last, and is the one that the dict keeps.
            offsets = dict(sorted(pair for each in current for pair in each.offsets.items()))
            last_read = dict(sorted(pair for each in current for pair in each.last_read.items()))
            is_known = any(each.id != UNKNOWN_ID for each in current)
            merged[name] = TopicPositions(topic_id if is_known else UNKNOWN_ID, offsets, last_read)
        elif seen:
            merged[name] = seen[0]
    return merged


def still_valid(topics: Mapping[str, TopicPositions], ids: Mapping[str, str]) -> dict[str, TopicPositions]:
    """Leaves out the topics that have since been created anew, in which the offsets mean nothing."""
    return {name: topic for name, topic in topics.items() if name in ids and same_topic(topic.id, ids[name])}
