"""Changes to the stories' part of the store, and their form in the changelog."""

from collections.abc import Iterable

import msgspec

from streamdedup.errors import CorruptStateError

_PART_BYTES = 64_000  # A part ends with the entry that passes this size.
_FRAME_BYTES = 8

_DECODER = msgspec.msgpack.Decoder(dict[bytes, bytes | None])

# Keys and their new values. None deletes the key.
Writes = dict[bytes, bytes | None]


def encode_writes(writes: Writes) -> list[bytes]:
    """Returns the writes as MessagePack maps, each small enough for a changelog record."""
    parts = []
    part: Writes = {}
    size = 0
    for key, value in writes.items():
        part[key] = value
        size += len(key) + len(value or b"") + _FRAME_BYTES
        if size >= _PART_BYTES:
            parts.append(part)
            part, size = {}, 0
    if part:
        parts.append(part)
    return [msgspec.msgpack.encode(part) for part in parts]


def puts_and_deletes(parts: Iterable[bytes]) -> tuple[dict[bytes, bytes], list[bytes]]:
    """Returns the net effect of encoded parts, which must be in order. Raises `CorruptStateError` on a damaged one."""
    writes: Writes = {}
    try:
        for part in parts:
            writes.update(_DECODER.decode(part))
    except msgspec.DecodeError as error:
        raise CorruptStateError(f"a changelog record's stories cannot be read ({error})") from None
    puts = {key: value for key, value in writes.items() if value is not None}
    return puts, [key for key, value in writes.items() if value is None]
