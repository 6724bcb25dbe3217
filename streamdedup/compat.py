"""Reads what formats 1 and 2 stored. Each function takes old data and returns today's, so no other part has to ask.

Their changelog values and clocks need no decoder, since each later format only added fields that have defaults.
"""

import hashlib
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

# The hybrid method's evidence.
_HEAD = struct.Struct("<QBB")
_TRAILER = struct.Struct("<QIIB")  # Hashes of the text and of its links, where the codes end, and flags.
_BRIEF, _TRUNCATED, _FORMAT_2, _IS_BARE = 0, 2, 0x80, 1
_NARROW_CODE = re.compile(rb"[\x00-\xbf]|[\xc0-\xef].|[\xf0-\xff]..", re.DOTALL)

# An index's records.
_FORMAT_1_HEAD = struct.Struct("<qHH")  # The time, and the sizes of the id and the source.
_FORMAT_2_HEAD = struct.Struct("<IH?BqQQH")  # Today's: see `index.records`.
# Format 1's time has its last byte here, which is 0 or 255.
_FORMAT_AT = 7
_DAY = 86_400_000

# Where each format kept the rows of unflushed batches, and how many keys a row has beside its method's.
ROW_PREFIXES = {b"u": 0, b"v": 2}

# What a worker handed to a shard.
_FORMAT_2_MARK = b"\xff\xff"  # Format 1 begins with a small number instead.
_FEATURES_AT = len(_FORMAT_2_MARK) + 4
_TURN_AT = 9  # The place in a handoff record of a field that format 3 lacks.
_REJECTION = 1


class Coded(NamedTuple):
    """A document that is known only by its codes. `title` has wide ones, and so has `body` if it `is_brief`.

    `text_hash` is 0 where only the `units_hash` is known; the codes of such a document include its noise.
    """

    units_hash: int
    text_hash: int
    title: list[int]
    body: list[int]
    is_brief: bool
    is_complete: bool


def decode_evidence(evidence: bytes) -> Coded:
    """Reads what the hybrid method stored of a document: no text, but a short code for each unit, in order.

        8 bytes   hash of all the units        1 byte   units in the title        1 byte   form of the body
        title     a wide code for each unit: 24 bits of its hash, and its flags
        body      wide codes if it is a brief; otherwise narrow ones, of 1 byte a character, 2 a word and 3 a figure

    Format 2 leaves out the units that are noise, sets the form's top bit, and goes on with spellings and a trailer.
    """
    units_hash, title_units, form = _HEAD.unpack_from(evidence)
    text_hash, end = 0, len(evidence)
    if form & _FORMAT_2:
        text_hash, links, end, flags = _TRAILER.unpack_from(evidence, len(evidence) - _TRAILER.size)
        text_hash ^= links << 1 if flags & _IS_BARE else 0
        form ^= _FORMAT_2
    body_at = _HEAD.size + 4 * title_units
    title = [code for (code,) in struct.iter_unpack("<I", evidence[_HEAD.size : body_at])]
    if form == _BRIEF:
        body = [code for (code,) in struct.iter_unpack("<I", evidence[body_at:end])]
    else:
        body = list(map(int.from_bytes, _NARROW_CODE.findall(evidence[body_at:end])))
    return Coded(units_hash, text_hash, title, body, form == _BRIEF, form != _TRUNCATED)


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


def upgrade_part(part: bytes) -> tuple[bytes, bytes, bytes, bool]:
    """Returns a worker's story features, observations and fingerprint, and whether the scope came with them."""
    if not part.startswith(_FORMAT_2_MARK):
        return b"", b"", part, False
    end = _FEATURES_AT + int.from_bytes(part[len(_FORMAT_2_MARK) : _FEATURES_AT])
    return part[_FEATURES_AT:end], b"", part[end:], True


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
