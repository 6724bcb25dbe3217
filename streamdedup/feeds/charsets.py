"""Bytes to text. The bytes outrank any declaration, because pages and crawlers often declare the wrong charset."""

import codecs
import re

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Whoever names one of these charsets writes its superset.
_SUPERSETS = {
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "cp950",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    "iso8859-1": "cp1252",
    "ascii": "cp1252",
    # With no byte-order mark.
    "utf-16": "utf-16-le",
    "utf-32": "utf-32-le",
}
# The punctuation and everyday characters of each double-byte charset, for text too short for the detector.
_EVERYDAY = {
    "gb18030": rb"[\xa1-\xa3\xb0-\xd7][\xa1-\xfe]",
    "cp950": rb"[\xa1-\xc6][\x40-\x7e\xa1-\xfe]",
    "cp932": rb"[\x81-\x83\x88-\x98][\x40-\xfc]",
}
_DOUBLE_BYTE = {*_EVERYDAY, "cp949", "euc_jp", "big5hkscs"}
_META_CHARSET = re.compile(rb"<(?:meta|\?xml)[^<>]{0,200}?(?:charset|encoding)\s{0,4}=[\s\"']{0,4}([\w-]{1,30})", re.I)
_NON_ASCII = re.compile(rb"[\x80-\xff][\x20-\xff]{0,3}(?:[\x80-\xff][\x20-\xff]{0,3}){0,400}")
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\f\r\x1b"))
_SAMPLE_BYTES = 4096
_CONCLUSIVE_BYTES = 40


def decode(data: bytes, declared: str | None = None, chosen: str | None = None) -> str:
    """Never fails. `declared` is what the sender claims; `chosen` is the user's word, for all that is not UTF-8."""
    charset = unicode_charset(data)
    if charset is None and not (chosen and is_wide(chosen)):
        try:
            return data.decode()
        except UnicodeDecodeError:
            pass
    return data.decode(charset or (superset(chosen) if chosen else detect(data, declared)), "replace")


def unicode_charset(data: bytes) -> str | None:
    """The charset shown by a byte-order mark, or by the zero bytes of ASCII in UTF-16."""
    for mark, charset in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return charset
    head = data[:_SAMPLE_BYTES]
    if 0 not in head:
        return None
    for charset, high, low in (("utf-16-le", head[1::2], head[::2]), ("utf-16-be", head[::2], head[1::2])):
        zeros = high.count(0)
        starts_in_ascii = len(high) > 1 and not any(high[:2]) and all(low[:2])
        if (starts_in_ascii or 4 * zeros > len(high) > 3) and zeros > low.count(0):
            return charset
    return None


def is_wide(charset: str) -> bool:
    return superset(charset).startswith(("utf-16", "utf-32"))


def superset(charset: str) -> str:
    name = codecs.lookup(charset).name
    return _SUPERSETS.get(name, name)


def is_binary(data: bytes) -> bool:
    """Random bytes are one ninth control characters; a text has a stray few at most."""
    head = data[:_SAMPLE_BYTES].rstrip(b"\0")
    controls = len(head) - len(head.translate(None, _CONTROLS))
    return controls > 2 + len(head) // 25 and unicode_charset(data) is None


def detect(data: bytes, declared: str | None = None) -> str:
    """The likeliest charset of bytes that are not wholly UTF-8."""
    from resiliparse.parse.encoding import detect_encoding, map_encoding_to_html5

    sample = _sample(data)
    if _is_mostly_utf8(sample):
        return "utf-8"
    if not declared and (meta := _META_CHARSET.search(data, 0, 4 * _SAMPLE_BYTES)):
        declared = meta[1].decode()
    label = declared and declared.isascii() and map_encoding_to_html5(declared, False)
    claimed = superset(label) if label and not label.startswith("utf") else None
    if claimed and not _fits(sample, claimed):
        claimed = None
    detected = superset(detect_encoding(sample) or "utf-8")
    if detected in _DOUBLE_BYTE and _fits(sample, detected):
        return claimed if claimed in _DOUBLE_BYTE and not is_conclusive(sample) else detected
    if claimed and claimed != "cp1252":
        return claimed
    in_words = sum(map(len, re.findall(rb"[\x80-\xff]{3,}", sample)))
    if is_conclusive(sample) and not detected.startswith("utf") and 2 * in_words > _high_bytes(sample):
        return detected  # Whole words outside ASCII: Cyrillic, Greek, Arabic or Thai.
    return _by_everyday_characters(sample) or "cp1252"


def is_conclusive(data: bytes) -> bool:
    """Whether there are enough bytes outside ASCII to tell one charset from another."""
    return _high_bytes(data) >= _CONCLUSIVE_BYTES


def _high_bytes(data: bytes) -> int:
    return len(data) - len(data.decode("ascii", "ignore"))


def _sample(data: bytes) -> bytes:
    """The first stretches of non-ASCII bytes: a page may start with 100 KB of scripts."""
    if len(data) <= _SAMPLE_BYTES:
        return data
    sample = bytearray()
    for stretch in _NON_ASCII.finditer(data):
        sample += stretch[0] + b" "
        if len(sample) >= _SAMPLE_BYTES:
            break
    return bytes(sample)


def _is_mostly_utf8(sample: bytes) -> bool:
    """True of UTF-8 that was cut in the middle of a character, or has a stray byte."""
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(sample)
    errors = text.count("\ufffd") - sample.count("\ufffd".encode())
    sound = len(text) - len(text.encode("ascii", "ignore")) - errors
    return sound > 2 * errors


def _fits(sample: bytes, charset: str) -> bool:
    return sample.decode(charset, "replace").count("\ufffd") <= _high_bytes(sample) // 50


def _by_everyday_characters(sample: bytes) -> str | None:
    for charset, character in _EVERYDAY.items():
        runs = b"".join(re.findall(b"(?:%s){2,}" % character, sample))
        if 3 * _high_bytes(runs) > 2 * _high_bytes(sample) and _fits(sample, charset):
            return charset
    return None
