"""`exact`: the same title and text, once folded and white space aside."""

from collections.abc import Sequence

from streamdedup.kernels.jit import Array, absorb, kernel, mix, u64
from streamdedup.methods.base import Filled
from streamdedup.methods.settings import MatchSettings
from streamdedup.methods.single_hash import SingleHash
from streamdedup.model import Document
from streamdedup.text.characters import fold_all, hash_visible


class Exact(SingleHash):
    same, other = "same", "other"

    def __init__(self, settings: MatchSettings) -> None:
        self.identity = {"method": "exact"}

    def _fill(self, documents: Sequence[Document], texts: list[str], sketches: Array, keys: Array) -> Filled:
        _hash_documents(*fold_all(texts), sketches, keys)
        return Filled.nothing(len(documents))


@kernel
def _hash_documents(characters: Array, starts: Array, sketches: Array, keys: Array) -> None:
    """Hashes each title and body. A key's low bit is set, because 0 stands for no key."""
    for row in range(len(sketches)):
        title, body, end = starts[2 * row : 2 * row + 3]
        title_hash, body_hash = hash_visible(characters[title:body]), hash_visible(characters[body:end])
        sketches[row, 0] = mix(absorb(title_hash, mix(body_hash)))
        keys[row, 0] = sketches[row, 0] | u64(1)
