"""What a worker of format 1 or 2 handed to a shard for each document."""

_FORMAT_2_MARK = b"\xff\xff"  # Format 1 begins with a small number instead.
_FEATURES_AT = len(_FORMAT_2_MARK) + 4


def upgrade_part(part: bytes) -> tuple[bytes, bytes, bytes, bool]:
    """Returns the story features, the observations, the fingerprint, and whether the document's scope came with it."""
    if not part.startswith(_FORMAT_2_MARK):
        return b"", b"", part, False
    end = _FEATURES_AT + int.from_bytes(part[len(_FORMAT_2_MARK) : _FEATURES_AT])
    return part[_FEATURES_AT:end], b"", part[end:], True
