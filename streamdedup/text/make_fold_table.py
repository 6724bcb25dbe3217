"""Writes fold_table.npz from Python's Unicode database and OpenCC's dictionaries (Apache-2.0).

The table is shipped, not built at start, so that fingerprints do not depend on the Python or OpenCC installed.
Changing it changes the stored format. Run: python -m streamdedup.text.make_fold_table
"""

import unicodedata

import numpy as np
from opencc import OpenCC

from streamdedup.text import characters as kinds

_HAN = ("CJK UNIFIED", "CJK COMPATIBILITY IDEOGRAPH", "IDEOGRAPHIC NUMBER ZERO", "IDEOGRAPHIC ITERATION")
_UNSPACED = ("HIRAGANA", "KATAKANA", "COMBINING KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "BOPOMOFO")
_STOPS = "\n。!?؟۔।॥።။។"
_OPTIONAL_MARKS = ("VARIATION SELECTOR", "ARABIC", "HEBREW", "COMBINING GRAPHEME JOINER", "MONGOLIAN FREE")
_RESPELT = {"’": "'", "‘": "'", "“": '"', "”": '"', "−": "-", "–": "-", "‐": "-", "⁄": "/", "İ": "i", "\ufffd": ""}
_RESPELT |= dict.fromkeys("\r\x0b\x0c\x85\u2028\u2029", "\n") | {"\t": " "}
_REGIONAL = OpenCC("tw2t"), OpenCC("hk2t")
_SIMPLIFIED = OpenCC("t2s")


def _kind(character: str) -> int:
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if character in _STOPS:
        return kinds.STOP
    if category[0] == "Z":
        return kinds.SPACE
    if category == "Nd":
        return kinds.DIGIT
    if name.startswith(_HAN) or ord(character) >= 0x20000:
        return kinds.HAN
    if category[0] in "LMN":
        return kinds.UNSPACED if name.startswith(_UNSPACED) else kinds.LETTER
    return kinds.SYMBOL if category in ("So", "Sc", "Cn") or "ARROW" in name else kinds.PAUSE


def _is_invisible(character: str) -> bool:
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if category in ("Cc", "Cf", "Cs", "Co"):
        return character != "\n"
    return (category == "Mn" and name.startswith(_OPTIONAL_MARKS)) or name.endswith(("TATWEEL", "FILLER"))


def _simplify(character: str) -> str:
    """Follows the dictionaries to a fixed point, so that every variant of a character lands on the same one."""
    if not character.encode("gb2312", "ignore"):  # Regional tables would also rewrite everyday simplified characters.
        character = _REGIONAL[1].convert(_REGIONAL[0].convert(character))
    return str(_SIMPLIFIED.convert(_SIMPLIFIED.convert(character))).replace("著", "着")


def _fold(character: str) -> str:
    if character in _RESPELT:
        return _RESPELT[character]
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    if len(plain) > kinds.LONGEST_EXPANSION:
        return character
    if unicodedata.name(character, "").startswith("VULGAR FRACTION"):
        plain = " " + plain  # 1½ is not 11/2.
    visible = [_RESPELT.get(part, part) for part in plain if not _is_invisible(part)]
    visible = [str(unicodedata.digit(part)) if part.isdecimal() else part for part in visible]
    return "".join(_simplify(part) if _kind(part) == kinds.HAN else part for part in visible)


def main() -> None:
    table = np.zeros(kinds.TABLE_SIZE, np.uint32)
    expansions = [[0] * (kinds.LONGEST_EXPANSION + 1)]
    for code in range(kinds.TABLE_SIZE):
        folded = [_kind(part) << kinds.KIND_SHIFT | ord(part) for part in _fold(chr(code))]
        if len(folded) == 1:
            table[code] = folded[0]
        else:
            table[code] = kinds.EXPANDS << kinds.KIND_SHIFT | (len(expansions) if folded else 0)
            expansions += [(folded + expansions[0])[: len(expansions[0])]] if folded else []
    # Most characters fold to themselves, so the difference from the code point compresses to almost nothing.
    changes = table ^ np.arange(kinds.TABLE_SIZE, dtype=np.uint32)
    np.savez_compressed(kinds.TABLE_PATH, changes=changes, expansions=np.array(expansions, np.uint32))


if __name__ == "__main__":
    main()
