"""Mends text that was UTF-8 but was read in a one-byte charset, as cafÃ© for café."""

import numpy as np

from streamdedup.kernels.jit import Array, helper, tight, u64


def mend(text: str) -> str:
    """Returns the text as it was meant, or unchanged if it is sound."""
    import ftfy  # Most feeds never need it, and it is slow to load.

    return ftfy.fix_encoding(text)


@helper
def may_be_garbled(text: Array) -> bool:
    """Tests code points. It is far cheaper than `mend`, and true of few sound texts.

    The loops neither branch nor stop early, so that they compile to vector compares.
    """
    has_lead = False
    for at in range(len(text)):
        code = text[u64(at)]
        has_lead |= (np.uint32(code - np.uint32(0xC2)) <= np.uint32(0xF0 - 0xC2)) | (code == np.uint32(ord("Р")))
    found = False
    for at in range(len(text) - 1 if has_lead else 0):
        lead, second, third = text[u64(at)], text[u64(at + 1)], text[u64(min(at + 2, len(text) - 1))]
        is_pair = (lead >= 0xC2) & (lead <= 0xDB)
        is_triple = (lead >= 0xE0) & (lead <= 0xF0) & _is_continuation(third)
        is_cyrillic = (lead == ord("Р")) & (third >= ord("Р")) & (third <= ord("С"))
        found |= (is_pair | is_triple | is_cyrillic) & _is_continuation(second)
    return found


@tight
def _is_continuation(code: int) -> bool:
    """Returns whether Latin-1, Windows-1252 or Windows-1251 may show a byte from 0x80 to 0xBF as this character."""
    is_latin = ((code >= 0x80) & (code <= 0xBF)) | ((code >= 0x152) & (code <= 0x2DC))
    return is_latin | ((code >= 0x451) & (code <= 0x491)) | ((code >= 0x2013) & (code <= 0x2122))
