"""Reads a figure by its value, so that its form does not matter: 1,200 and 1200, 16-1/2 and 16.5, 十二万 and 12万."""

from typing import Any

import numpy as np

from streamdedup.kernels.jit import Array, mix, tight, u64
from streamdedup.text.characters import DIGIT, HAN, LETTER, code_at, hash_span, kind_at

_EXACT_DIGITS = 15  # A float holds no more. A longer run is an identifier, known by its digits.
_HAN_DIGITS = {
    "零": 0,
    "〇": 0,
    "一": 1,
    "二": 2,
    "两": 2,
    "三": 3,
    "四": 4,
    "五": 5,
    "六": 6,
    "七": 7,
    "八": 8,
    "九": 9,
}
_HAN_POWERS = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8}
HAN_NUMERALS = _HAN_DIGITS | _HAN_POWERS
_NOT_A_NUMERAL = -1

# Indexed by the code point modulo a number that happens to tell the numerals apart.
_SLOTS = 251
_NUMERAL_CODES = np.zeros(_SLOTS, np.int64)
_NUMERAL_VALUES = np.zeros(_SLOTS, np.int64)
for _numeral, _value in HAN_NUMERALS.items():
    _NUMERAL_CODES[ord(_numeral) % _SLOTS], _NUMERAL_VALUES[ord(_numeral) % _SLOTS] = ord(_numeral), _value


@tight
def _han_numeral(code: int) -> Any:
    slot = u64(code) % u64(_SLOTS)
    return _NUMERAL_VALUES[slot] if _NUMERAL_CODES[slot] == code else _NOT_A_NUMERAL


@tight
def _figure(value: float, end: int) -> tuple[Any, int, bool]:
    is_calendar = value == np.floor(value) and (abs(value) <= 60 or 1900 <= value <= 2100)
    return hash_value(value), end, is_calendar


@tight
def hash_value(value: float) -> Any:
    """Rounds to 44 bits first, so that 1.1 × 10,000 hashes as 11,000."""
    return mix((np.float64(value).view(np.uint64) + u64(128)) >> u64(8))


@tight
def read_digits(text: Array, start: int) -> tuple[Any, int, bool]:
    """Reads the figure that begins at `start`. Returns its hash, its end, and whether it could be part of a date."""
    value, at = _read_whole(text, start)
    while code_at(text, at) == ord(",") and _read_whole(text, at + 1)[1] == at + 4 and at - start < 2 * _EXACT_DIGITS:
        value, at = value * 1000 + _read_whole(text, at + 1)[0], at + 4
    if code_at(text, at) == ord(".") and kind_at(text, at + 1) == DIGIT:
        decimals, end = _read_whole(text, at + 1)
        value, at = value + decimals / _power_of_ten(end - at - 1), end
    elif code_at(text, at) in (ord("-"), ord(" ")):
        fraction, at = _read_fraction(text, at)
        value += fraction
    if at - start >= _EXACT_DIGITS - 2:
        return hash_span(text, start, at), at, False
    # 12万 is one figure, but in 3千米 the 千 belongs to "kilometre".
    while _han_numeral(code_at(text, at)) >= 100 and code_at(text, at + 1) not in (ord("米"), ord("克"), ord("瓦")):
        value, at = value * _han_numeral(code_at(text, at)), at + 1
    is_negative = code_at(text, start - 1) == ord("-") and code_at(text, start - 2) != ord("-")
    return _figure(-value if is_negative and kind_at(text, start - 2) < LETTER else value, at)


@tight
def read_han_numerals(text: Array, start: int) -> tuple[Any, int, bool]:
    """As `read_digits`, for both 二〇二四 and 三千五百万."""
    total = section = digits = 0.0
    at = start
    while at - start < _EXACT_DIGITS - 2 and kind_at(text, at) == HAN:
        numeral = _han_numeral(code_at(text, at))
        if numeral == _NOT_A_NUMERAL:
            break
        if numeral < 10:
            digits = digits * 10 + numeral
        elif numeral < 10_000:
            section, digits = section + max(digits, 1.0) * numeral, 0.0
        else:
            held = section + digits
            total = total + held * numeral if total > numeral else max(total + held, 1.0) * numeral
            section = digits = 0.0
        at += 1
    return _figure(total + section + digits, at)


@tight
def _read_whole(text: Array, at: int) -> tuple[float, int]:
    value = 0.0
    while kind_at(text, at) == DIGIT:
        value, at = min(value, 1e30) * 10 + (code_at(text, at) - ord("0")), at + 1
    return value, at


@tight
def _read_fraction(text: Array, at: int) -> tuple[float, int]:
    """Reads the 1/2 of 16-1/2, after the mark at `at`. Returns its value and end, or 0 and `at` if there is none."""
    above, slash = _read_whole(text, at + 1)
    if code_at(text, slash) == ord("/"):
        below, end = _read_whole(text, slash + 1)
        if 0 < above < below and below in (2.0, 4.0, 8.0, 16.0, 32.0):
            return above / below, end
    return 0.0, at


@tight
def _power_of_ten(exponent: int) -> float:
    """Multiplies, because `pow` does not round alike on every machine."""
    power = 1.0
    for _ in range(min(exponent, 40)):
        power *= 10
    return power
