"""Names a message's outlet, and counts distinct outlets in bounded space.

The count keeps the smallest hashes of the names (a k-minimum-values sketch). It is exact until the sketch is full.
After that, how closely the smallest hashes crowd together tells how many there are, to within about 3%.
"""

import bisect
import functools
import hashlib
import re
from collections.abc import Sequence

from streamdedup.model import Document

_SKETCH_SIZE = 1024
_HOST = re.compile(r"https?://(?:[^/?#@\s]*+@)?(?:www\.)?([^/?#:\s]+)", re.IGNORECASE)


def outlet_of(document: Document) -> str:
    """Returns the document's outlet, or else the host of its address, or else an empty string."""
    if document.outlet:
        return document.outlet
    address = _HOST.match(document.url or document.id)
    return address[1].lower() if address else ""


def outlets_of(documents: Sequence[Document]) -> list[str]:
    """Returns each document's outlet, as `outlet_of` gives it. It skips the call for most documents."""
    return [each.outlet or (outlet_of(each) if each.url or "://" in each.id else "") for each in documents]


def add_outlet(sketch: list[int], name: str) -> bool:
    """Adds an outlet to `sketch`, a sorted list of hashes. Returns whether that changed it."""
    hashed = hash_outlet(name)
    place = bisect.bisect_left(sketch, hashed)
    if place == _SKETCH_SIZE or (place < len(sketch) and sketch[place] == hashed):
        return False
    sketch.insert(place, hashed)
    del sketch[_SKETCH_SIZE:]
    return True


def count_outlets(sketch: list[int]) -> int:
    if len(sketch) < _SKETCH_SIZE:
        return len(sketch)
    return max(_SKETCH_SIZE, ((_SKETCH_SIZE - 1) << 64) // sketch[-1])


@functools.lru_cache(maxsize=8192)
def hash_outlet(name: str) -> int:
    """Spellings that differ only in case, outer spaces or a leading `www.` are one outlet."""
    return hash_text(name.strip().casefold().removeprefix("www."))


def hash_text(text: str) -> int:
    """Returns a 64-bit hash that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())
