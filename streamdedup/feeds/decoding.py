"""Bytes to text."""

import re

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")
_SAMPLE_LENGTH = 4096


def to_text(data: bytes, charset: str | None = None) -> str:
    """Decodes `data`. Valid UTF-8 is read as UTF-8, and anything else in `charset` or else in the detected one.

    Never raises: a byte that does not fit becomes U+FFFD.
    """
    if not is_wide(charset):
        try:
            return data.decode().removeprefix("\ufeff")
        except UnicodeDecodeError:
            pass
    return data.decode(charset or detect_charset(data), "replace").removeprefix("\ufeff")


def detect_charset(data: bytes) -> str:
    """Returns the charset that chardet finds likeliest, among those still in use."""
    import chardet

    return (
        chardet.detect(data, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)["encoding"] or "utf-8"
    )


def is_wide(charset: str | None) -> bool:
    """Whether this is UTF-16 or UTF-32. Their English text is also valid UTF-8, with zero bytes between the letters."""
    return charset is not None and b"\0" in "a".encode(charset)


def is_binary(text: str) -> bool:
    """Whether `text` was decoded from bytes that are no text at all.

    One in nine random bytes is a control character, while a real text has a stray few at most.
    """
    sample = text[:_SAMPLE_LENGTH].rstrip("\0")
    return len(_CONTROL_CHARACTER.findall(sample)) > 2 + len(sample) // 25
