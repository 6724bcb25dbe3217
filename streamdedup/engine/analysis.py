"""The stateless half of the engine: all that needs a message's text. A fingerprint worker runs it with no index."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamdedup import formats
from streamdedup.kernels.fingerprints import Fingerprints
from streamdedup.kernels.jit import Array
from streamdedup.kernels.kernel_cache import COMPILER
from streamdedup.methods.catalogue import build_method
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document
from streamdedup.stories.features import describe
from streamdedup.stories.settings import StorySettings

# A part is this mark, the size of its story features in four bytes, the features, and the fingerprint. In format 1 it
# is the fingerprint alone, whose first two bytes are a small number.
_MARK = b"\xff\xff"
_FEATURES_AT = len(_MARK) + 4


@dataclass(frozen=True, slots=True)
class Analysis:
    """One row a document. `has_scope` is false for one handed over in format 1, which left the scope out."""

    fingerprints: Fingerprints
    story_features: Sequence[bytes]
    has_scope: Array

    @classmethod
    def of(cls, fingerprints: Fingerprints) -> "Analysis":
        """Wraps fingerprints that were made elsewhere."""
        return cls(fingerprints, [b""] * len(fingerprints), np.ones(len(fingerprints), np.bool_))

    def __len__(self) -> int:
        return len(self.fingerprints)

    def split(self) -> list[bytes]:
        """Returns each document's part as bytes, for `Analyzer.join` to put together again in any grouping."""
        parts = zip(self.story_features, self.fingerprints.split(), strict=True)
        return [b"".join((_MARK, len(features).to_bytes(4), features, prints)) for features, prints in parts]


class Analyzer:
    """Any thread may call it. `identity` names the stored formats and every setting that shapes fingerprints."""

    def __init__(self, match: MatchSettings, stories: StorySettings | None = None) -> None:
        parts = ("fingerprint", "decide")
        COMPILER.plan([[sys.executable, "-m", "streamdedup.warmup", match.method, part] for part in parts])
        self.method = build_method(match)
        self.stories = stories or StorySettings()
        versions = {"format": str(formats.CHANGELOG), "fingerprints": str(formats.FINGERPRINTS)}
        self.identity = self.method.identity | versions

    def analyze(self, documents: Sequence[Document]) -> Analysis:
        fingerprints, features = self.method.fingerprint(documents), describe(documents, self.stories)
        return Analysis(fingerprints, features, np.ones(len(documents), np.bool_))

    def analyze_as_format_1(self, documents: Sequence[Document]) -> list[bytes]:
        """Returns the parts that a shard of format 1 can read, for a worker during an upgrade."""
        return self.method.fingerprint_as_format_1(documents).split()

    def join(self, parts: Sequence[bytes]) -> Analysis:
        """Joins parts of either format. Raises `CorruptStateError` if one is damaged."""
        features, fingerprints = [], []
        is_marked = [part.startswith(_MARK) for part in parts]
        for part, marked in zip(parts, is_marked, strict=True):
            end = _FEATURES_AT + int.from_bytes(part[len(_MARK) : _FEATURES_AT]) if marked else 0
            features.append(part[_FEATURES_AT:end])
            fingerprints.append(part[end:])
        plan = self.method.plan
        joined = Fingerprints.join(fingerprints, plan.sketch_words, len(plan.key_rewards))
        return Analysis(joined, features, np.array(is_marked, np.bool_))
