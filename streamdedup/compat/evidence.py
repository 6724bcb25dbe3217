"""What the hybrid method stored of a document in formats 1 and 2: no text, but a short code for each unit, in order.

    8 bytes   hash of all the units        1 byte   units in the title        1 byte   form of the body
    title     a wide code for each unit: 24 bits of its hash, and its flags
    body      wide codes if it is a brief; otherwise narrow ones, of 1 byte a character, 2 a word and 3 a figure

Format 2 leaves out the units that are noise, sets the form's top bit, and goes on with spellings and a trailer.
"""

import re
import struct
from typing import NamedTuple

_HEAD = struct.Struct("<QBB")
_TRAILER = struct.Struct("<QIIB")  # Hashes of the text and of its links, where the codes end, and flags.
_BRIEF, _TRUNCATED, _FORMAT_2, _IS_BARE = 0, 2, 0x80, 1
_NARROW_CODE = re.compile(rb"[\x00-\xbf]|[\xc0-\xef].|[\xf0-\xff]..", re.DOTALL)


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


def decode(evidence: bytes) -> Coded:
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
