"""`streamdedup doctor`: what a configuration needs from Kafka, and whether it has it."""

import os
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from streamdedup.cli.operator import connected, plain_console, require_inputs, table_of
from streamdedup.errors import BrokerError, StreamdedupError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, RawRecord
from streamdedup.monitor.logs import printable
from streamdedup.service.names import AppSettings
from streamdedup.service.settings import ServiceSettings, TopicSettings, require_topology

if TYPE_CHECKING:
    from streamdedup.ops.doctor import Finding

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}
_SAMPLES = 3
_EXCERPT = 70


def doctor(
    cluster: AppSettings,
    topics: TopicSettings,
    service: ServiceSettings,
    feed: FeedSettings,
    match: MatchSettings,
    index: IndexSettings,
) -> None:
    """Check the topics, groups, transactional ids and ACLs that `run` would need, and try reading some input.

    Give it `run`'s --config file, or the same settings. It changes nothing, and is safe beside a running service.
    """
    from streamdedup.methods.catalogue import build_method
    from streamdedup.ops.doctor import Doctor

    require_inputs(topics)
    require_topology(cluster, service)
    console, identity = plain_console(), build_method(match).identity
    with connected(cluster) as (connection, browser):
        console.print(f"Connected to {', '.join(cluster.bootstrap_servers)}.")
        checks = Doctor(connection, browser, topics, service)
        acls = [(acl.kind, acl.name, ", ".join(acl.operations)) for acl in checks.needs.acls]
        console.print("\nACLs needed (* is a prefix; add Create for each topic that `run` is to create)", style="bold")
        console.print(table_of(("resource", "name", "operations"), acls))
        sections = {
            "Topics": checks.check_topics(),
            "Groups": checks.check_groups(),
            "Transactional ids": checks.check_transactions(),
            "App": [
                *checks.check_app(identity, index.window),
                *checks.check_predecessor(),
                *_check_state(service.state),
            ],
            "The latest input records, as they would be read": _check_reading(checks.sample(_SAMPLES), feed),
        }
        problems = sum(_show(console, title, findings) for title, findings in sections.items())
    if problems:
        raise BrokerError(f"{problems} problem(s) would stop `run`; see above")
    console.print("\nNo problems found.")


def _show(console: Console, title: str, findings: Iterable["Finding"]) -> int:
    """Returns how many are problems."""
    table = Table.grid(Column(width=7), Column(overflow="fold", max_width=40), Column(overflow="fold"), padding=(0, 2))
    problems = 0
    for level, subject, detail in findings:
        table.add_row(Text(level if subject else "", _COLOURS[level]), printable(subject), printable(detail))
        problems += level == "problem"
    console.print(f"\n{title}", style="bold")
    console.print(Padding.indent(table, 1))
    return problems


def _check_state(state: Path | None) -> Iterator["Finding"]:
    """The index itself stays closed: a running owner holds its lock."""
    from streamdedup.ops.doctor import Finding

    if state is None:
        yield Finding("warning", "--state", "not set, so every start restores the whole index from the changelog")
        return
    nearest = next(path for path in (state.absolute(), *state.absolute().parents) if os.access(path, os.F_OK))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        yield Finding("ok", "--state", f"{state} can be written")
    else:
        yield Finding("problem", "--state", f"{nearest} is not a directory that this user can write")


def _check_reading(raws: list[RawRecord], feed: FeedSettings) -> Iterator["Finding"]:
    from streamdedup.feeds.reader import RecordReader
    from streamdedup.feeds.rejections import DELETED
    from streamdedup.ops.doctor import Finding

    if not raws:
        yield Finding("warning", "input", "no records to try")
        return
    try:
        with RecordReader(feed) as reader:
            readings = reader.read(raws)
    except StreamdedupError as error:  # Such as a Schema Registry that does not answer.
        yield Finding("problem", "input", str(error))
        return
    yield from (Finding("ok", "fields", line) for line in reader.fields_chosen)
    for raw, reading in zip(raws, readings, strict=True):
        if isinstance(reading, Document):
            yield from (Finding("ok", "" if at else raw.source, line) for at, line in enumerate(_described(reading)))
        elif reading.code == DELETED:
            yield Finding("ok", raw.source, f"passed on unjudged: {reading.reason}")
        else:
            yield Finding("warning", raw.source, f"would be a dead letter ({reading.code}): {reading.reason}")


def _described(document: Document) -> list[str]:
    def excerpt(text: str) -> str:
        return " ".join(text[:_EXCERPT].split()) + ("…" if len(text) > _EXCERPT else "")

    time = datetime.fromtimestamp(document.time / 1000, UTC).isoformat(" ", "seconds") if document.time else "none"
    return [
        f"id {excerpt(document.id)}, time {time}" + (f", scope {excerpt(document.scope)}" if document.scope else ""),
        f"title: {excerpt(document.title) or '(none)'}",
        f"text, {len(document.text):,} characters: {excerpt(document.text)}",
    ]
