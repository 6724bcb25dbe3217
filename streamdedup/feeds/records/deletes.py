"""Change events that delete a row. Some carry the row's last text, which must not be judged as a copy of itself."""

from typing import Any

from streamdedup.feeds.records.values import unwrap

# Only a record with one of these fields can be a delete.
DELETE_FIELDS = frozenset({"op", "__op", "__deleted", "operationType", "table"})
_DEBEZIUM_OPERATIONS = ("d", "t")  # Delete and truncate.


def is_delete(record: dict[str, Any]) -> bool:
    """Returns whether a record, with its envelopes opened, is a delete from Debezium, MongoDB, Maxwell or Canal."""
    if DELETE_FIELDS.isdisjoint(record):
        return False
    if record.get("op") in _DEBEZIUM_OPERATIONS and ("before" in record or "after" in record):
        return not record.get("after")
    # Debezium's events once flattened, by its ExtractNewRecordState transform.
    if unwrap(record.get("__deleted")) in (True, "true", "True", "TRUE"):
        return True
    if unwrap(record.get("__op")) in _DEBEZIUM_OPERATIONS:
        return True
    if record.get("operationType") in ("delete", "drop", "dropDatabase"):
        return True
    return record.get("type") in ("delete", "DELETE") and record.keys() >= {"database", "table", "data"}
