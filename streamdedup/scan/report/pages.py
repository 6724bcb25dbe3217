"""Renders a page that has no script and nothing to fetch. Jinja2 escapes everything that came from the input."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, Verdict
from streamdedup.scan.results import writing
from streamdedup.text.diff import diff

_LONGEST_TEXT = 4000
_LONGEST_TITLE = 200
_INPUTS_NAMED = 5


class ShownPair(NamedTuple):
    """A message, its verdict, and the earlier message beside which it is shown: None if an earlier scan read that."""

    earlier: Document | None
    later: Document
    verdict: Verdict


def abridged(document: Document) -> Document:
    """Returns as much of a document as a page shows."""
    text = document.text
    if len(text) > _LONGEST_TEXT:
        text = text[:_LONGEST_TEXT] + " […]"
    return Document(document.id, text, document.title[:_LONGEST_TITLE], scope=document.scope, source=document.source)


def require_writable(path: Path) -> None:
    """Fails now rather than after the whole job. An older page stays until the new one is ready."""
    with writing(path):
        path.open("ab").close()


def write_page(path: Path, template: str, inputs: Sequence[Path], match: MatchSettings, **values: object) -> None:
    """Renders one of this folder's templates with `values`. Raises StreamdedupError if `path` cannot be written."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.filters["percent"] = "{:.1%}".format
    names = ", ".join(map(str, inputs[:_INPUTS_NAMED]))
    if len(inputs) > _INPUTS_NAMED:
        names += f" and {len(inputs) - _INPUTS_NAMED:,} more"
    environment.globals["diff"] = diff
    page = environment.get_template(template).render(inputs=names, match=match, **values)
    with writing(path):
        path.write_text(page, encoding="utf-8", errors="replace")
