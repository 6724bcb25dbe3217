"""What a service of format 1 or 2 left in Kafka: checkpoints, and records of the handoff topic."""

from typing import Any

_TURN_AT = 9
_REJECTION = 1


def upgrade_checkpoint(fields: dict[str, Any]) -> dict[str, Any]:
    """Returns a checkpoint's JSON object with today's fields.

    Format 1's owners trimmed the changelog without leaving a checkpoint to show it, so all their cuts are trusted.
    """
    fields = {name: value for name, value in fields.items() if name != "handoff"}
    identity = fields.get("identity")
    if isinstance(identity, dict) and identity.get("format", "1") == "1":
        fields["start_at_upgrade"] = None
    return fields


def upgrade_envelope(value: list[Any]) -> list[Any]:
    """Returns a handoff record's MessagePack array in today's layout: see `service.sharded.handoff`.

    Raises `ValueError` or `TypeError` if it is not one.
    """
    topic_id, record, (tag, *fields) = value
    record = [*record[:_TURN_AT], *record[_TURN_AT + 1 :]]
    if tag == _REJECTION:
        return [topic_id, record, [tag, *fields]]
    id, title, time, analysis, scope, outlet, url = [*fields, b"", b"", b""][:7]  # Format 1 ends at the analysis.
    return [topic_id, record, [0, id, title, time, outlet, url, b"", [[scope, analysis]]]]
