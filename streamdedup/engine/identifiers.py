"""What the engine derives from a document's id and address: their index keys, and the id of a story that it opens."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdedup.arrays.fingerprints import NO_KEY, Fingerprints
from streamdedup.arrays.kernels import Array, absorb, kernel, mix, u64
from streamdedup.arrays.ragged import Ragged
from streamdedup.model import Document
from streamdedup.text.urls import canonical_url

# After a method's keys, each document has one for its id and one for its address.
KEY_COUNT = 2


class Identifiers(NamedTuple):
    """One row a document. Ids that differ only in an address's tracking values have the same hash.

    `text_keys` are where memos are filed. `new_stories` is the id of the story that each document would open.
    """

    id_hashes: Array
    keys: Array
    text_keys: Array
    new_stories: Array


def identify(documents: Sequence[Document], prints: Fingerprints, text_hashes: Array, has_scope: Array) -> Identifiers:
    """A document whose scope is not known gets no keys, since they could meet those of another scope."""
    id_hashes = hash_ids([document.id for document in documents])
    scopes = _hash_texts([document.scope for document in documents])
    id_keys = _keys(id_hashes, scopes)

    # An id made from where the record lay, such as `-:3`, says nothing of versions. It serves as an address instead,
    # unless the document has a real one.
    is_made_up = np.array([document.id in ("", document.source) for document in documents], np.bool_)
    address_keys = np.where(is_made_up, id_keys, NO_KEY)
    id_keys[is_made_up] = NO_KEY
    if rows := [row for row, document in enumerate(documents) if document.url and document.url != document.id]:
        address_keys[rows] = _keys(hash_ids([documents[row].url for row in rows]), scopes[rows])
    keys = np.column_stack([id_keys, np.where(address_keys == id_keys, NO_KEY, address_keys)])
    keys[~has_scope] = NO_KEY
    text_keys = np.where(has_scope & (text_hashes != 0), _keys(text_hashes, scopes), NO_KEY)

    # Each term is a hash already. The odd factors keep two that are equal from cancelling or changing places.
    new_stories = id_hashes + u64(3) * scopes + u64(5) * prints.sketches[:, 0] + u64(7) * prints.keys[:, 0]
    return Identifiers(id_hashes, keys, text_keys, new_stories)


def key_of(id_or_url: str, scope: str) -> Array:
    """Returns the index key, as an array of one, under which documents with this id or address are filed."""
    return _keys(hash_ids([id_or_url]), _hash_texts([scope]))


def hash_ids(ids: Sequence[str]) -> Array:
    return _hash_texts([canonical_url(id) if "://" in id else id for id in ids])


def _keys(hashes: Array, scopes: Array) -> Array:
    keys: Array = (hashes + u64(3) * scopes) | u64(1)
    return keys


def _hash_texts(texts: Sequence[str]) -> Array:
    hashes = np.empty(len(texts), np.uint64)
    _hash_rows(*Ragged.of_utf8(texts), hashes)
    return hashes


@kernel
def _hash_rows(values: Array, starts: Array, hashes: Array) -> None:
    for row in range(len(hashes)):
        state = mix(starts[row + 1] - starts[row] + 1)
        for at in range(starts[row], starts[row + 1]):
            state = absorb(state, values[at])
        hashes[row] = mix(state)
