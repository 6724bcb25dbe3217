"""What the engine derives from a document's id and address: their index keys, and the id of a story that it opens."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdedup.kernels.fingerprints import NO_KEY, Fingerprints
from streamdedup.kernels.jit import Array, absorb, kernel, mix, u64
from streamdedup.kernels.ragged import Ragged
from streamdedup.model import Document
from streamdedup.text.urls import canonical_url

# After a method's keys, each document has one for its id and one for its address. A document with a key has
# one for that and one for its id.
KEY_COUNT = 2


class Identifiers(NamedTuple):
    """One row a document. Ids that differ only in an address's tracking values have the same hash.

    `text_keys` are where memos are filed. `new_stories` is the id of the story that each document would open.
    """

    id_hashes: Array
    keys: Array
    text_keys: Array
    new_stories: Array
    address_hashes: Array  # That of the id, for a document with no other address.
    version_keys: Array  # Those of `keys` under which the earlier versions of a document are found.


def identify(documents: Sequence[Document], prints: Fingerprints, text_hashes: Array, has_scope: Array) -> Identifiers:
    """A document whose scope is not known gets no keys, since they could meet those of another scope."""
    count = len(documents)
    ids, scopes = [document.id for document in documents], [document.scope for document in documents]
    url_rows = [row for row, document in enumerate(documents) if document.url and document.url != document.id]
    hashes = _hash_texts(scopes + _canonical(ids + [documents[row].url for row in url_rows]))
    scope_hashes, id_hashes, url_hashes = hashes[:count], hashes[count : 2 * count], hashes[2 * count :]

    keys = np.zeros((count, KEY_COUNT), np.uint64)
    id_keys, address_keys = keys[:, 0], keys[:, 1]
    id_keys[:] = _keys(id_hashes, scope_hashes)
    # An id made from where the record lay, such as `-:3`, says nothing of versions. It serves as an address instead,
    # unless the document has a real one.
    if made_up := [row for row, document in enumerate(documents) if document.id in ("", document.source)]:
        rows = np.array(made_up)
        address_keys[rows], id_keys[rows] = id_keys[rows], NO_KEY
    address_hashes = id_hashes.copy()
    if url_rows:
        rows = np.array(url_rows)
        address_hashes[rows] = url_hashes
        url_keys = _keys(url_hashes, scope_hashes[rows])
        address_keys[rows] = np.where(url_keys == id_keys[rows], NO_KEY, url_keys)
    version_keys = keys.copy()
    version_keys[address_hashes == id_hashes, 1] = NO_KEY
    if keyed := [row for row, document in enumerate(documents) if document.key]:
        rows = np.array(keyed)
        key_hashes = _hash_texts([f"\0{documents[row].key}" for row in keyed])
        id_keys[rows], address_keys[rows] = _keys(key_hashes, scope_hashes[rows]), _keys(id_hashes, scope_hashes)[rows]
        version_keys[rows, 0], version_keys[rows, 1] = id_keys[rows], NO_KEY
        text_hashes = text_hashes.copy()
        text_hashes[rows] = np.where(text_hashes[rows], text_hashes[rows] + key_hashes, 0)
    text_keys = np.where(text_hashes, _keys(text_hashes, scope_hashes), NO_KEY)
    if not has_scope.all():
        keys[~has_scope] = version_keys[~has_scope] = text_keys[~has_scope] = NO_KEY

    # Each term is a hash already. The odd factors keep two that are equal from cancelling or changing places.
    new_stories = id_hashes + u64(3) * scope_hashes + u64(5) * prints.sketches[:, 0] + u64(7) * prints.keys[:, 0]
    return Identifiers(id_hashes, keys, text_keys, new_stories, address_hashes, version_keys)


def key_of(id_or_url: str, scope: str) -> Array:
    """Returns the index key, as an array of one, under which documents with this id or address are filed."""
    return _keys(hash_ids([id_or_url]), _hash_texts([scope]))


def hash_ids(ids: Sequence[str]) -> Array:
    return _hash_texts(_canonical(ids))


def _canonical(ids: Sequence[str]) -> list[str]:
    return [canonical_url(id) if "://" in id else id for id in ids]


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
