"""`url`: one message for each canonical address, whatever its text."""

import hashlib
from collections.abc import Sequence

import numpy as np

from streamdedup.kernels.jit import Array
from streamdedup.methods.base import Filled
from streamdedup.methods.settings import MatchSettings
from streamdedup.methods.single_hash import SingleHash
from streamdedup.model import Document
from streamdedup.text.urls import canonical_url, is_url


class Url(SingleHash):
    """Compares a document's `url`, or else its id, or else its text, whichever is first to be an address.

    A document with no address is compared by its id.
    """

    same, other = "same_address", "other_address"

    def __init__(self, settings: MatchSettings) -> None:
        self.identity = {"method": "url"}

    def _texts(self, documents: Sequence[Document]) -> list[str]:
        return super()._texts([Document(each.id, _address_of(each)) for each in documents])

    def _fill(self, documents: Sequence[Document], texts: list[str], sketches: Array, keys: Array) -> Filled:
        """The addresses are not folded, since a path's case counts."""
        addresses = [text.encode("utf-8", "surrogatepass") for text in texts[1::2]]
        digests = b"".join(hashlib.blake2b(address, digest_size=8).digest() for address in addresses)
        sketches[:, 0] = np.frombuffer(digests, "<u8")
        keys[:, 0] = sketches[:, 0] | np.uint64(1)
        return Filled.nothing(len(documents))


def _address_of(document: Document) -> str:
    candidates = (document.url, document.id, document.text.strip())
    return canonical_url(next(filter(is_url, candidates), document.id))
