"""`forget`: takes documents out of every replica's index, and their titles out of the story topic."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from streamdedup.errors import InputError
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.topics import find_targets
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document
from streamdedup.monitor.logs import printable
from streamdedup.ops.amendment import (
    as_owner,
    copy_of_shard,
    current_checkpoint,
    require_changelogs,
    with_stories,
    with_window,
)
from streamdedup.ops.browse import Browser, locate
from streamdedup.ops.lookup import IndexEntry, find_entries
from streamdedup.service.input.handoff import shard_of
from streamdedup.service.names import Names
from streamdedup.service.settings import TopicSettings
from streamdedup.service.state.changelog import FORGET, Changelog, encode_numbers
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.stories.settings import StorySettings


@dataclass(frozen=True)
class Forgetter:
    """`feed` serves only to tell the scope of a document of format 1, and `match` only if there is a story topic.

    The story topic is the one in the app's checkpoint or, if the app has stopped writing it, the one in `topics`.
    """

    cluster: Cluster
    browser: Browser
    names: Names
    topics: TopicSettings
    feed: FeedSettings
    match: MatchSettings

    def forget(self, wanted: Collection[str], scope: str | None, dry_run: bool) -> Iterator[IndexEntry]:
        """Yields each document whose id or source is `wanted`, once every later verdict is sure to be without it.

        Blocks while it reads the whole changelog. Raises `BrokerError` for an app that never ran, or was replaced.
        """
        changelogs = require_changelogs(self.cluster, self.names)
        if scope is not None:
            changelogs = [changelogs[shard_of(scope, len(changelogs))]]
        for changelog in changelogs:
            checkpoint = current_checkpoint(changelog, self.names)
            if checkpoint is None:
                continue
            checkpoint = with_stories(checkpoint, self.topics, StorySettings())
            entries = [each for each in find_entries(changelog, wanted) if scope is None or self._is_in(each, scope)]
            numbers = [entry.number for entry in entries]
            if numbers and not dry_run:
                if checkpoint.story_topic:
                    self._remove_with_titles(changelog.shard, checkpoint, numbers)
                else:
                    self._remove(changelog, numbers)
            yield from entries

    def _remove(self, changelog: Changelog, numbers: list[int]) -> None:
        """Needs no index. The record is one that format 1 has too, and the checkpoint is written back as it was."""

        def commit(producer: TransactionalProducer) -> None:
            checkpoint = current_checkpoint(changelog, self.names, fenced=True)
            assert checkpoint, "documents were found, and every transaction ends in a checkpoint"
            producer.begin()
            changelog.append(producer, FORGET, encode_numbers(numbers), checkpoint)
            producer.commit()

        targets = find_targets(self.cluster, [self.names.changelog]).values()
        as_owner(self.cluster, self.names, changelog.shard, targets, commit)

    def _remove_with_titles(self, shard: int, checkpoint: Checkpoint, numbers: list[int]) -> None:
        """Removes documents, and their stories' titles.

        Only an index can tell what the stories' records become, so this restores one.
        """
        index = with_window(IndexSettings(), checkpoint.window)
        with copy_of_shard(self.cluster, self.names, shard, checkpoint, self.match, index, StorySettings()) as copy:

            def commit(producer: TransactionalProducer) -> None:
                copy.catch_up(fenced=True)
                producer.begin()
                copy.append(producer, copy.engine.forget(numbers))
                producer.commit()

            as_owner(self.cluster, self.names, shard, copy.targets.values(), commit)

    def _is_in(self, entry: IndexEntry, scope: str) -> bool:
        if entry.knows_scope:
            return entry.has_scope(scope)
        place = locate(entry.source)
        record = self.browser.fetch(entry.source, [place.topic]) if place and self.feed.scope_field else None
        if record:
            with RecordReader(self.feed) as reader:
                (reading,) = reader.read([record])
            if isinstance(reading, Document) and reading.id == entry.id:
                return reading.scope == scope
        raise InputError(
            printable(
                f"{entry.id} was indexed in format 1, which kept no scope; give the --scope-field and --id-field that "
                f"`run` has, if the input still holds it, or leave --scope out and name it as {entry.source}"
            )
        )
