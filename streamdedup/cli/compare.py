"""`streamdedup compare`: the verdict on a pair, and why."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from streamdedup.cli.terminal import plain_console, show_pair
from streamdedup.errors import InputError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, RawRecord, Reading, Rejection

_FILE_SUFFIXES = (".txt", ".html", ".htm", ".json", ".jsonl", ".md")


def compare(
    earlier: Annotated[str, typer.Argument(metavar="TEXT_OR_FILE", help="The message that came first.")],
    later: Annotated[str, typer.Argument(metavar="TEXT_OR_FILE", help="The message to judge.")],
    feed: FeedSettings,
    match: MatchSettings,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Show the verdict on two messages, the evidence, and their differences. Each is text, HTML or a JSON record."""
    from streamdedup.feeds.reader import RecordReader
    from streamdedup.scan.comparison import compare_pair

    raws = [
        RawRecord(_bytes_of(earlier, feed), "the first message"),
        RawRecord(_bytes_of(later, feed), "the second message"),
    ]
    with RecordReader(feed) as reader:
        first, second = (_require_document(result, raw) for result, raw in zip(reader.read(raws), raws, strict=True))
    if as_json:
        print(json.dumps(compare_pair(first, second, match).to_dict()))
    else:
        show_pair(plain_console(), first, second, match)


def _bytes_of(argument: str, feed: FeedSettings) -> bytes:
    """Returns the file's bytes if the argument names one, and otherwise its own.

    What looks like a file's name must be one: comparing a mistyped name would give a confident, wrong answer.
    """
    looks_like_a_file = argument.lower().endswith(_FILE_SUFFIXES) and " " not in argument and "://" not in argument
    # Unlike Path's, these take a text of any length. A pipe, as from <(...), counts as a file.
    is_file = os.path.exists(argument) and not os.path.isdir(argument)  # noqa: PTH110, PTH112
    if not (is_file or looks_like_a_file):
        return os.fsencode(argument)
    try:
        with Path(argument).open("rb") as file:
            return file.read(feed.max_record_size + 1)
    except OSError as error:
        raise InputError(f"cannot read {argument}: {error.strerror}") from None


def _require_document(result: Reading, raw: RawRecord) -> Document:
    if isinstance(result, Rejection):
        raise InputError(f"{raw.source} would be a dead letter: {result.reason}")
    return result
