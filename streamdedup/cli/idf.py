"""`streamdedup idf`: a table of word weights from a user's own corpus, for `--method simhash --idf-table`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from streamdedup.errors import InputError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document


def idf(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="Anything that `scan` reads.", readable=False)],
    feed: FeedSettings,
    match: MatchSettings,
    least_count: Annotated[int, typer.Option(metavar="N", min=1, help="Leave out words in fewer documents.")] = 2,
) -> None:
    """Print an IDF table of the words in these files, cut as --segmenter and --user-dictionary say."""
    from streamdedup.feeds.files.reading import read_batches
    from streamdedup.text.segmenters import build_segmenter
    from streamdedup.text.weights import idf_lines
    from streamdedup.text.words import list_words

    segmenter = build_segmenter(match.segmenter, match.user_dictionary)
    documents_with: Counter[str] = Counter()
    documents = unread = 0
    for results in read_batches(files, feed):
        texts = [f"{result.title}\n{result.text}" for result in results if isinstance(result, Document)]
        documents += len(texts)
        unread += len(results) - len(texts)
        for words in list_words(texts, segmenter):
            documents_with.update(set(words))
    if not documents:
        raise InputError("no record has any text; `streamdedup scan` on the same files says why")
    sys.stdout.buffer.writelines(line.encode() for line in idf_lines(documents_with, documents, least_count))
    print(
        f"{documents:,} documents, {len(documents_with):,} distinct words, {unread:,} records unread", file=sys.stderr
    )
