"""The report as one page with no script and nothing to fetch. All that came from the input goes through `escape`."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, Verdict
from streamdedup.scan.output import Totals
from streamdedup.text.diff import diff

BINS = 20


class Group(NamedTuple):
    """An original, how many copies it has, and the id and heading of the first few."""

    id: str
    heading: str
    size: int
    copies: list[tuple[str, str]]


class Pair(NamedTuple):
    earlier: Document | None
    later: Document
    verdict: Verdict


class Findings(NamedTuple):
    """`histogram` and `pairs` are keyed by outcome."""

    inputs: Sequence[Path]
    match: MatchSettings
    totals: Totals
    histogram: Mapping[str, list[int]]
    groups: list[Group]
    pairs: Mapping[str, list[Pair]]


def render(findings: Findings) -> str:
    match, inputs = findings.match, findings.inputs
    names = ", ".join(map(str, inputs[:5])) + (f" and {len(inputs) - 5:,} more" if len(inputs) > 5 else "")
    strictness = f", {match.strictness}" if match.method == "hybrid" else ""
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>streamdedup report</title>
<style>{resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")}</style>
<h1>streamdedup report</h1>
<p class="note">{escape(names)} · method {match.method}{strictness}</p>
{_totals(findings.totals)}
<h2>Similarity to the closest earlier message</h2>
<p class="note">Messages that came close to nothing are left out.
<span class="key duplicate"></span> duplicate <span class="key unique"></span> unique</p>
{_histogram(findings.histogram)}
<h2>Largest groups</h2>
{_groups(findings.groups)}
<h2>Borderline: the least similar duplicates</h2>
<p class="note">These were withheld. If any is a story of its own, match more strictly.</p>
{_pairs(findings.pairs["duplicate"])}
<h2>Borderline: the most similar unique messages</h2>
<p class="note">These were passed on. If most are copies, match more loosely.</p>
{_pairs(findings.pairs["unique"])}
</html>
"""


def _totals(totals: Totals) -> str:
    share = totals.outcomes["duplicate"] / max(totals.records, 1)
    figures = {
        "records": totals.records,
        "unique": totals.outcomes["unique"],
        "of those, updates": totals.updates,
        f"duplicates ({share:.1%})": totals.outcomes["duplicate"],
        "dead letters": totals.outcomes["dead-letter"],
    }
    cards = "".join(f"<div><b>{count:,}</b> {label}</div>" for label, count in figures.items())
    rows = "".join(
        f"<tr><td class=count>{totals.rejections[code]:,}<td>{code}<td>{escape(first.id)}: {escape(first.reason)}"
        for code, first in totals.first_rejections.items()
    )
    table = f"<table><tr><th class=count>dead letters<th>kind<th>the first{rows}</table>" if rows else ""
    return f'<div class="totals">{cards}</div>{table}'


def _histogram(histogram: Mapping[str, list[int]]) -> str:
    bins = list(zip(histogram["unique"], histogram["duplicate"], strict=True))
    tallest = max(map(sum, bins))
    if not tallest:
        return "<p>No two messages came close.</p>"
    columns = "".join(
        f'<div title="{n / BINS:.2f} to {(n + 1) / BINS:.2f}: {unique:,} unique, {duplicate:,} duplicate">'
        f"<small>{unique + duplicate or ''}</small>"
        f'<i class="duplicate" style="height:{160 * duplicate / tallest:.1f}px"></i>'
        f'<i class="unique" style="height:{160 * unique / tallest:.1f}px"></i></div>'
        for n, (unique, duplicate) in enumerate(bins)
    )
    axis = "".join(f"<span>{n / 5:.1f}</span>" for n in range(6))
    return f'<div class="histogram">{columns}</div><div class="axis">{axis}</div>'


def _groups(groups: Sequence[Group]) -> str:
    rows = "".join(
        f"<tr><td class=count>{group.size:,}<td><details><summary>{_labelled(group.id, group.heading)}</summary><ul>"
        + "".join(f"<li>{_labelled(*copy)}" for copy in group.copies)
        + (f"<li>and {group.size - len(group.copies):,} more" if group.size > len(group.copies) else "")
        + "</ul></details>"
        for group in groups
    )
    return f"<table><tr><th class=count>copies<th>original{rows}</table>" if rows else "<p>None.</p>"


def _labelled(id: str, heading: str) -> str:
    return f"<bdi>{escape(heading)}</bdi> <code>{escape(id)}</code>"


def _pairs(pairs: Sequence[Pair]) -> str:
    return "".join(map(_pair, pairs)) or "<p>None.</p>"


def _pair(pair: Pair) -> str:
    earlier, later, verdict = pair
    if earlier is None:
        name = verdict.duplicate_of or verdict.updates or verdict.original_source or ""
        left, right = (
            _side(name, "", "<em>Read by an earlier scan.</em>"),
            _side(later.id, *map(escape, (later.title, later.text))),
        )
    else:
        titles, texts = diff(earlier.title, later.title), diff(earlier.text, later.text)
        left = _side(earlier.id, "".join(_marked(titles, "dropped")), "".join(_marked(texts, "dropped")))
        right = _side(later.id, "".join(_marked(titles, "added")), "".join(_marked(texts, "added")))
    heading = f"<b>{verdict.similarity:.2f}</b> {verdict.verdict}: {escape(verdict.reason)}"
    return f'<section class="pair"><p>{heading}</p>{left}{right}</section>\n'


def _side(id: str, title_markup: str, text_markup: str) -> str:
    return f'<div><code>{escape(id)}</code><h3 dir="auto">{title_markup}</h3><div dir="auto">{text_markup}</div></div>'


def _marked(pieces: Sequence[tuple[str, str]], side: str) -> Iterator[str]:
    tag = "del" if side == "dropped" else "ins"
    for kind, text in pieces:
        if kind == "same":
            yield escape(text)
        elif kind == side:
            yield f"<{tag}>{escape(text)}</{tag}>"
