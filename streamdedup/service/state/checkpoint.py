"""The record that ends each transaction in the changelog: everything that the next owner needs to go on."""

from collections.abc import Collection, Mapping
from datetime import timedelta

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamdedup.errors import BrokerError
from streamdedup.formats import require_same
from streamdedup.kafka.records import Positions

UNLIMITED = 1 << 53


class TopicPositions(Struct, frozen=True):
    id: str
    offsets: dict[int, int]


class Checkpoint(Struct, frozen=True, omit_defaults=True):
    """`identity` is the format and the settings that shape fingerprints. `sharded` is None while only seeded.

    `topics` holds the next offset to read. A shard of a sharded app reads the handoff topic, and also notes how far
    it has seen each input. `replaces` and `silent_until` are a successor's, `successor` a retired app's.
    `window` is the last owner's, in milliseconds.
    """

    identity: dict[str, str]
    shards: int
    sharded: bool | None = None
    window: int = 0
    clock: int = 0
    last_number: int = 0
    topics: dict[str, TopicPositions] = {}
    replaces: str | None = None
    silent_until: dict[str, TopicPositions] | None = None
    successor: str | None = None

    @property
    def positions(self) -> Positions:
        return flattened(self.topics)

    def moved(self, positions: Positions, topic_ids: Mapping[str, str]) -> "Checkpoint":
        """With `positions` in place of the earlier ones. A topic whose id has changed starts afresh."""
        topics = dict(self.topics)
        for name in {name for name, _ in positions}:
            kept = topics[name].offsets if name in topics and topics[name].id == topic_ids[name] else {}
            moved = {number: offset for (topic, number), offset in positions.items() if topic == name}
            topics[name] = TopicPositions(topic_ids[name], kept | moved)
        return replace(self, topics=topics)

    def require_fits(self, app_id: str, current: "Checkpoint") -> None:
        """Refuses a process whose settings, given as `current`, differ from those that the app was started with."""
        if self.successor:
            raise BrokerError(f"app {app_id} was replaced by {self.successor}, which now writes its output; run that")
        way_forward = f"change it back, or start a new app with --app-id NEW --replaces {app_id}"
        require_same(self.identity, current.identity, f"the changelog of app {app_id}", way_forward)
        if None not in (self.sharded, current.sharded) and self.sharded != current.sharded:
            roles = "--role fingerprint and --role decide" if self.sharded else "--role all"
            raise BrokerError(f"app {app_id} runs as {roles}; {way_forward}")
        if self.shards != current.shards:
            raise BrokerError(f"app {app_id} has {self.shards} shard(s), not {current.shards}; {way_forward}")

    def require_window(self, window: int, recover: Collection[str]) -> None:
        """A shorter window trims the changelog for good, so it must be meant."""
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
        try:
            return _DECODER.decode(value)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise BrokerError(
                "the changelog has a checkpoint that this release cannot read; use a newer release or another --app-id"
            ) from None


_DECODER = msgspec.json.Decoder(Checkpoint)


def flattened(topics: Mapping[str, TopicPositions]) -> Positions:
    return {(name, number): offset for name, topic in topics.items() for number, offset in topic.offsets.items()}


def furthest(checkpoints: list[Checkpoint], topic_ids: Mapping[str, str]) -> dict[str, TopicPositions]:
    """How far any shard has seen each topic. Positions in a topic's present incarnation hide those in earlier ones."""
    merged: dict[str, TopicPositions] = {}
    for name, topic_id in topic_ids.items():
        seen = [checkpoint.topics[name] for checkpoint in checkpoints if name in checkpoint.topics]
        if current := [each for each in seen if each.id == topic_id]:
            ascending = sorted((pair for each in current for pair in each.offsets.items()), key=lambda pair: pair[1])
            merged[name] = TopicPositions(topic_id, dict(ascending))
        elif seen:
            merged[name] = seen[0]
    return merged


def stored_window(window: timedelta | None) -> int:
    """As a checkpoint holds it."""
    return window // timedelta(milliseconds=1) if window else UNLIMITED
