"""The stateless half of the engine, which a fingerprint worker runs without an index."""

from collections.abc import Sequence

from streamdedup.arrays.fingerprints import Fingerprints
from streamdedup.methods.catalogue import build_method
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document

Analysis = Fingerprints


class Analyzer:
    """Any thread may call it. `identity` names the stored format and every setting that shapes fingerprints."""

    def __init__(self, match: MatchSettings) -> None:
        self.method = build_method(match)
        self.identity = self.method.identity

    def analyze(self, documents: Sequence[Document]) -> Analysis:
        """Returns all that the engine needs of the documents' text."""
        return self.method.fingerprint(documents)
