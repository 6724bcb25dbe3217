"""What the hybrid method stores of a document: a small head, then its title and its text in UTF-8.

All that the judge needs is worked out from the two texts when a pair is judged, so it can change in any release.
"""

from collections.abc import Sequence

import numpy as np

from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import Ragged, Spans, rows_as_bytes

HEAD = np.dtype(
    [
        ("text", "<u8"),  # A hash of the title and text, folded and without white space.
        ("is_keyed", "?"),  # The document came with a key.
        ("form", "u1"),  # Always `HOLDS_TEXT`. Records that hold only codes have another value here.
        ("outlet", "<u4"),  # Hashes of the outlet, and of the key or else the canonical address. 0 stands for none.
        ("thing", "<u4"),
        ("title_bytes", "<u4"),
    ]
)
_OPAQUE_HEAD = np.dtype(f"V{HEAD.itemsize}")  # NumPy copies this at once, and a `HEAD` field by field.
HOLDS_TEXT = 0x40
TEXT_AT = HEAD.itemsize - 4  # Two documents with the same bytes from here on have the same title and text.
_FORM_AT = 9


def pack(heads: Array, texts: Sequence[str]) -> Ragged:
    """Returns each document's evidence. `texts` has a title and then a text for each head."""
    encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
    sizes = np.fromiter(map(len, encoded), np.int64, len(encoded)).reshape(-1, 2)
    heads["form"], heads["title_bytes"] = HOLDS_TEXT, sizes[:, 0]
    pieces = [b""] * (3 * len(heads))
    pieces[0::3], pieces[1::3], pieces[2::3] = rows_as_bytes(heads), encoded[0::2], encoded[1::2]
    starts = np.zeros(len(heads) + 1, np.int64)
    np.cumsum(sizes.sum(axis=1) + HEAD.itemsize, out=starts[1:])
    return Ragged(np.frombuffer(bytearray().join(pieces), np.uint8), starts)


def heads_of(stored: Spans) -> Array:
    """Returns each document's head, which is all zeros for one that holds no text."""
    has_text = stored.values[stored.starts + _FORM_AT] == HOLDS_TEXT
    at_every_byte = np.ndarray(max(len(stored.values) - HEAD.itemsize + 1, 0), _OPAQUE_HEAD, stored.values, strides=1)
    heads = np.zeros(len(has_text), _OPAQUE_HEAD)
    heads[has_text] = at_every_byte[stored.starts[has_text]]
    return heads.view(HEAD)


def texts_of(stored: Spans) -> list[str]:
    """Returns a title and then a text for each document. All of them must hold text."""
    titles = stored.starts + HEAD.itemsize
    bodies = titles + heads_of(stored)["title_bytes"]
    data, bounds = stored.values.data, zip(titles.tolist(), bodies.tolist(), stored.ends.tolist(), strict=True)
    parts = (part for title, body, end in bounds for part in (data[title:body], data[body:end]))
    return [str(part, "utf-8", "surrogatepass") for part in parts]


def text_in(evidence: bytes) -> tuple[str, str] | None:
    """Returns one document's title and text, or None if it holds none."""
    if evidence[_FORM_AT : _FORM_AT + 1] != bytes([HOLDS_TEXT]):
        return None
    body = HEAD.itemsize + int.from_bytes(evidence[TEXT_AT : HEAD.itemsize], "little")
    title, text = evidence[HEAD.itemsize : body], evidence[body:]
    return title.decode("utf-8", "surrogatepass"), text.decode("utf-8", "surrogatepass")
