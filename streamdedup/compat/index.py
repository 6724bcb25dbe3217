"""What an index of format 1 or 2 stored: records, buffered rows, and a head with no window.

Their changelog values and clocks need no decoder, since each later format only added fields that have defaults.
"""

import hashlib
import struct
from collections.abc import Callable, Iterable, Sequence

_FORMAT_1_HEAD = struct.Struct("<qHH")  # The time, and the sizes of the id and the source.
_FORMAT_2_HEAD = struct.Struct("<IH?BqQQH")  # Today's: see `index.records`.
# Format 1's time has its last byte here, which is 0 or 255.
_FORMAT_AT = 7
_DAY = 86_400_000

# Where each format kept the rows of unflushed batches, and how many keys a row has beside its method's.
ROW_PREFIXES = {b"u": 0, b"v": 2}


def upgrade_records(
    records: list[bytes], numbers: Sequence[int], hash_ids: Callable[[list[str]], Iterable[int]]
) -> list[bytes]:
    """Returns the records of these documents in today's layout. An empty one stays empty.

    A record of format 1 has no story, so it becomes the first version of a story of its own.
    """
    rows = [row for row, record in enumerate(records) if record and record[_FORMAT_AT] != 2]
    if not rows:
        return records
    heads = [_FORMAT_1_HEAD.unpack_from(records[row]) for row in rows]
    bodies = [records[row][_FORMAT_1_HEAD.size :] for row in rows]
    ids = [body[:size].decode("utf-8", "surrogatepass") for body, (_, size, _) in zip(bodies, heads, strict=True)]
    upgraded = records.copy()
    for row, body, (time, id_size, source_size), id_hash in zip(rows, bodies, heads, hash_ids(ids), strict=True):
        name = numbers[row].to_bytes(8) + body[: id_size + source_size]
        story = int.from_bytes(hashlib.blake2b(name, digest_size=8).digest())
        upgraded[row] = _FORMAT_2_HEAD.pack(1, id_size, time > 0, 2, time, story, id_hash, source_size) + body
    return upgraded


def window_spanning(span: int, default: int) -> int:
    """Returns the window of a format 1 directory, which stored none, from the milliseconds that its records span."""
    if span <= default * 1.05:  # The sweep runs a little behind the window.
        return default
    return (span // _DAY + 1) * _DAY
