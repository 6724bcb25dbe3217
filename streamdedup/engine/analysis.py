"""The stateless half of the engine: all that needs a message's text. A fingerprint worker runs it with no index."""

import struct
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamdedup import formats
from streamdedup.compat import upgrade_part
from streamdedup.kernels.fingerprints import Fingerprints
from streamdedup.kernels.jit import Array
from streamdedup.kernels.kernel_cache import COMPILER
from streamdedup.kernels.ragged import Ragged
from streamdedup.methods.catalogue import build_method
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document
from streamdedup.stories.features import describe
from streamdedup.stories.settings import StorySettings

# A document's part is this head, with a mark and two sizes; then its story features, observations and fingerprint.
_PART_HEAD = struct.Struct("<2sII")
_MARK = b"\xff\xfe"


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
        parts = zip(
            self.story_features, self.fingerprints.observations.to_bytes(), self.fingerprints.split(), strict=True
        )
        return [b"".join((_PART_HEAD.pack(_MARK, len(part[0]), len(part[1])), *part)) for part in parts]


class Analyzer:
    """Any thread may call it. `identity` names the stored formats and every setting that shapes fingerprints."""

    def __init__(self, match: MatchSettings, stories: StorySettings | None = None) -> None:
        parts = ("fingerprint", "decide", "judge")
        COMPILER.plan([[sys.executable, "-m", "streamdedup.warmup", match.method, part] for part in parts])
        self.method = build_method(match)
        self.stories = stories or StorySettings()
        versions = {"format": str(formats.CHANGELOG), "fingerprints": str(formats.FINGERPRINTS)}
        self.identity = self.method.identity | versions

    def analyze(self, documents: Sequence[Document]) -> Analysis:
        fingerprints, features = self.method.fingerprint(documents), describe(documents, self.stories)
        return Analysis(fingerprints, features, np.ones(len(documents), np.bool_))

    def join(self, parts: Sequence[bytes]) -> Analysis:
        """Joins parts that `Analysis.split` made. Raises `CorruptStateError` if one is damaged."""
        features, observations, prints, has_scope = zip(*map(_read_part, parts), strict=True) if parts else [()] * 4
        plan = self.method.plan
        joined = Fingerprints.join(prints, Ragged.of_bytes(observations), plan.sketch_words, len(plan.key_rewards))
        return Analysis(joined, features, np.array(has_scope, np.bool_))


def _read_part(part: bytes) -> tuple[bytes, bytes, bytes, bool]:
    if not part.startswith(_MARK) or len(part) < _PART_HEAD.size:
        return upgrade_part(part)
    _, features_size, observations_size = _PART_HEAD.unpack_from(part)
    middle = _PART_HEAD.size + features_size
    end = middle + observations_size
    return part[_PART_HEAD.size : middle], part[middle:end], part[end:], True
