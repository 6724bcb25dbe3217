"""What the judge knows of words before it has seen a feed: which are a publisher's own, and which mean the same.

The glossary is a hash table of short phrases, which training/glossary.py writes. An entry has its phrase's hash in the
upper 32 bits. Below that come 16 bits for its *meaning*, which synonyms share, and 16 for how strongly it suggests
*furniture*: a byline, a credit, a legal line or a call to subscribe.
"""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from streamdedup.kernels.jit import GOLDEN, Array, helper, i64, tight, u64
from streamdedup.methods.hybrid.tokens import ADDRESS

GLOSSARY_PATH = Path(__file__).with_name("glossary.npz")
TABLE_BITS = 17
PHRASE_FACTOR = 0x9E3779B1
ANY_ADDRESS = 1  # The hash of every link.
# With no word to go by, a passage is not furniture. Each word that the glossary does not know counts against it too.
FIRST_ODDS, ODDS_A_TOKEN = -16, -2
NO_MEANING, SAYS_NOTHING, PER_CENT, PAST = range(4)
STEPS_A_LOG_ODDS = 16
LONGEST_PHRASE = 5  # Tokens.


@functools.cache
def shipped_glossary() -> Array:
    with np.load(GLOSSARY_PATH) as stored:
        return np.asarray(stored["table"])


@tight
def extended(phrase: Any, token: Any) -> Any:
    """Returns the hash of a phrase with one more token. An empty phrase is 0."""
    word = u64(token["key"]) if token["weight"] == 1 else u64(token["term"])
    word = u64(ANY_ADDRESS) if token["class"] == ADDRESS else word
    return (u64(phrase) * u64(PHRASE_FACTOR) + word) & u64(0xFFFFFFFF)


@tight
def meaning_of(glossary: Array, phrase: Any) -> int:
    return i64(_entry(glossary, phrase) >> u64(16) & u64(0xFFFF))


@helper
def furniture_odds(glossary: Array, tokens: Array) -> int:
    """Returns the log-odds, in steps, that a passage is furniture: a sum over its words and its pairs of words."""
    total, previous = FIRST_ODDS + ODDS_A_TOKEN * len(tokens), u64(0)
    for at in range(len(tokens)):
        word = extended(u64(0), tokens[u64(at)])
        total += _weight(glossary, word)
        total += _weight(glossary, extended(previous, tokens[u64(at)])) if at else 0
        previous = word
    return total


@tight
def _weight(glossary: Array, phrase: Any) -> int:
    return i64(np.int16(_entry(glossary, phrase) & u64(0xFFFF)))


@helper
def _entry(glossary: Array, phrase: Any) -> Any:
    """Returns the phrase's entry, or 0 if it has none."""
    slot = phrase * GOLDEN >> u64(64 - TABLE_BITS)
    while glossary[slot] and glossary[slot] >> u64(32) != phrase:
        slot = (slot + u64(1)) & u64((1 << TABLE_BITS) - 1)
    return glossary[slot]
