"""How far a shard has decided the input topics that were since created anew, or left out of `--input`."""

from collections.abc import Iterable

from streamdedup.kafka.cluster import same_topic
from streamdedup.service.state.checkpoint import FormerInput

_MOST_REMEMBERED = 256  # Bounds the checkpoint of an app whose input is created anew every day.


class FormerInputs:
    """Their records can still be in the handoff topic, decided or not. For one thread at a time."""

    def __init__(self, stored: Iterable[FormerInput]) -> None:
        self._inputs = _copied(stored)[-_MOST_REMEMBERED:]

    def offsets(self, topic: str, topic_id: str) -> dict[int, int]:
        """Returns the next offset of each partition that has had a record decided."""
        found = self._find(topic, topic_id)
        return found.offsets if found else {}

    def advance(self, topic: str, topic_id: str, partition: int, next_offset: int) -> bool:
        """Moves a partition on. Returns false if it was already that far."""
        found = self._find(topic, topic_id)
        if found is None:
            found = FormerInput(topic, topic_id, {})
            self._inputs.append(found)
        if next_offset <= found.offsets.get(partition, 0):
            return False
        found.offsets[partition] = next_offset
        return True

    def snapshot(self) -> list[FormerInput]:
        """Returns a copy, for a checkpoint."""
        return _copied(self._inputs)

    def _find(self, topic: str, topic_id: str) -> FormerInput | None:
        return next((each for each in self._inputs if each.topic == topic and same_topic(each.id, topic_id)), None)


def _copied(inputs: Iterable[FormerInput]) -> list[FormerInput]:
    return [FormerInput(each.topic, each.id, dict(each.offsets)) for each in inputs]
