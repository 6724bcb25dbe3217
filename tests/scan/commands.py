"""Runs the brokerless commands in this process, which is far quicker than starting one."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from html.parser import HTMLParser
from typing import NamedTuple
from unittest.mock import patch

import pytest

from streamdedup.cli.app import main
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.scan.job import run_scan
from streamdedup.scan.outputs import Destinations
from tests.feeds.samples import json_lines


class Done(NamedTuple):
    status: int
    stdout: str
    stderr: str


def streamdedup(*arguments, **variables):
    """Not for a `scan` that gets as far as its input: that takes over the process's signals and logging."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", ["streamdedup", *map(str, arguments)]),
        patch.dict("os.environ", {"COLUMNS": "200", **variables}),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pytest.raises(SystemExit) as stopped,
    ):
        main()
    return Done(stopped.value.code, stdout.getvalue(), stderr.getvalue())


def scan(path, records=None, *, printed=None, outputs=None, report=None, stories_out=None, feed=None, **options):
    """Writes `records` to `path` if there are any, scans it, and returns the lines. `options` go to `run_scan`."""
    if records is not None:
        path.write_text(json_lines(records))
    printed = printed or io.BytesIO()
    to = Destinations(printed, outputs or {}, report, stories=stories_out)
    options = {"match": MatchSettings(), "index": IndexSettings(), **options}
    run_scan([path], to, feed or FeedSettings(), **options)
    return [json.loads(line) for line in printed.getvalue().splitlines()]


def outcomes(lines):
    return [line["verdict"] for line in lines]


class Outline(HTMLParser):
    """The names of a page's tags and attributes, and its text with runs of white space as one space."""

    def __init__(self, markup):
        super().__init__()
        self.names, self._pieces = set(), []
        self.feed(markup)
        self.text = " ".join("".join(self._pieces).split())

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *(name for name, _ in attributes)}

    def handle_data(self, data):
        self._pieces.append(data)
