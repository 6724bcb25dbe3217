"""Renders the templates, in English or Chinese. Jinja2 escapes everything that came from the feed."""

import functools
import re
import time
import tomllib
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from typing import Literal
from urllib.parse import urlencode

import jinja2

from streamdedup.methods.reasons import translate
from streamdedup.text.diff import diff, fold_unchanged

Language = Literal["en", "zh"]

_TEMPLATES = "streamdedup.web.templates"
_ACCEPTED = re.compile(r"(?:^|,)\s*(en|zh)\b[^,;]*(?:;\s*q=([01](?:\.\d*)?))?", re.IGNORECASE)
_SPELL_SECONDS, _REST_SECONDS = 0.003, 0.015
_TIMES_WITH_A_DATE = range(-62_135_596_800_000, 253_402_300_800_000)  # The years 1 to 9999, in milliseconds.


def language_for(accept_language: str) -> Language:
    """Returns whichever of English and Chinese an Accept-Language header ranks higher."""
    best, _ = max(_ACCEPTED.findall(accept_language), key=lambda each: float(each[1] or 1), default=("en", ""))
    return "zh" if best.lower() == "zh" else "en"


def render(template: str, language: Language = "en", **values: object) -> bytes:
    """Returns a page as UTF-8. Thread-safe.

    A feed waits for the interpreter's lock at each of its steps while a page is made, so a long page is made in spells.
    """
    pieces, rested_at = [], time.thread_time()
    for piece in _environment(language).get_template(template).generate(values):
        pieces.append(piece)
        if time.thread_time() - rested_at > _SPELL_SECONDS:
            time.sleep(_REST_SECONDS)
            rested_at = time.thread_time()
    return "".join(pieces).encode(errors="replace")


@functools.cache
def read_file(name: str) -> bytes:
    """Returns a file that lies beside the templates, such as the style sheet."""
    return (files(_TEMPLATES) / name).read_bytes()


def link(page: str, **parameters: object) -> str:
    """Returns a relative URL, which holds under any path prefix. Empty parameters are left out."""
    query = urlencode({name: value for name, value in parameters.items() if value}, errors="replace")
    return f"{page}?{query}" if query else page


@functools.cache
def _environment(language: Language) -> jinja2.Environment:
    wording: dict[str, str] = {} if language == "en" else tomllib.loads(read_file(f"{language}.toml").decode())

    def say(english: str, *values: object) -> str:
        return wording.get(english, english).format(*values)

    def count(number: int, one: str, many: str) -> str:
        return say(one if number == 1 and language == "en" else many, f"{number:,}")

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(_TEMPLATES, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(_=say, count=count, language=language, link=link, diff=diff, fold=fold_unchanged)
    environment.filters.update(thousands="{:,}".format, percent="{:.1%}".format, iso_time=_iso_time)
    environment.filters["reason"] = lambda reason: translate(reason, language)
    return environment


def _iso_time(milliseconds: int) -> str:
    if milliseconds not in _TIMES_WITH_A_DATE:
        return ""
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=milliseconds)).isoformat(timespec="seconds")
