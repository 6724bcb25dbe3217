"""`forget`: takes documents out of every replica's index, and their titles out of the story topic."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from streamdedup.errors import InputError
from streamdedup.feeds.reader import RecordReader
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.topics import find_targets
from streamdedup.model import Document
from streamdedup.monitor.logs import printable
from streamdedup.ops.amendment import (
    as_owner,
    copy_of_shard,
    current_checkpoint,
    require_changelogs,
)
from streamdedup.ops.lookup import IndexEntry, find_entries
from streamdedup.service.browse import Browser, locate
from streamdedup.service.config import AppConfig
from streamdedup.service.sharded.handoff import shard_of
from streamdedup.service.state.changelog import FORGET, Changelog, encode_numbers
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.state.writer import ShardWriter


@dataclass(frozen=True)
class Forgetter:
    """The story topic is the one in the app's checkpoint or, if the app has stopped writing it, the configured one."""

    cluster: Cluster
    browser: Browser
    config: AppConfig

    def forget(self, wanted: Collection[str], scope: str | None, dry_run: bool) -> Iterator[IndexEntry]:
        """Yields each document whose id or source is `wanted`, once every later verdict is sure to be without it.

        Blocks while it reads the whole changelog. Raises `BrokerError` for an app that never ran, or was replaced.
        """
        changelogs = require_changelogs(self.cluster, self.config.names)
        if scope is not None:
            changelogs = [changelogs[shard_of(scope, len(changelogs))]]
        for changelog in changelogs:
            checkpoint = current_checkpoint(changelog, self.config.names)
            if checkpoint is None:
                continue
            entries = [each for each in find_entries(changelog, wanted) if scope is None or self._is_in(each, scope)]
            numbers = [entry.number for entry in entries]
            if numbers and not dry_run:
                if checkpoint.story_topic or self.config.topics.story_topic:
                    self._remove_with_titles(changelog.shard, checkpoint, numbers)
                else:
                    self._remove(changelog, numbers)
            yield from entries

    def _remove(self, changelog: Changelog, numbers: list[int]) -> None:
        """Needs no index: each replica works out for itself what forgetting these numbers changes."""

        def commit(writer: ShardWriter) -> None:
            checkpoint = current_checkpoint(changelog, self.config.names, fenced=True)
            assert checkpoint, "documents were found, and every transaction ends in a checkpoint"
            with writer.transaction(checkpoint) as producer:
                changelog.append(producer, FORGET, encode_numbers(numbers))

        as_owner(self.cluster, changelog, find_targets(self.cluster, [changelog.topic]).values(), commit)

    def _remove_with_titles(self, shard: int, checkpoint: Checkpoint, numbers: list[int]) -> None:
        """Removes documents, and their stories' titles.

        Only an index can tell what the stories' records become, so this restores one.
        """
        with copy_of_shard(self.cluster, self.config, shard, checkpoint) as copy:

            def commit(writer: ShardWriter) -> None:
                copy.catch_up(fenced=True)
                writer.commit(copy.checkpoint, copy.engine.forget(numbers))

            as_owner(self.cluster, copy.changelog, copy.targets.values(), commit, copy.replica)

    def _is_in(self, entry: IndexEntry, scope: str) -> bool:
        if entry.knows_scope:
            return entry.has_scope(scope)
        place = locate(entry.source)
        record = self.browser.fetch(entry.source, [place.topic]) if place and self.config.feed.scope_field else None
        if record:
            with RecordReader(self.config.feed) as reader:
                (reading,) = reader.read([record])
            if isinstance(reading, Document) and reading.id == entry.id:
                return reading.scope == scope
        raise InputError(
            printable(
                f"{entry.id} was indexed in format 1, which kept no scope; give the --scope-field and --id-field that "
                f"`run` has, if the input still holds it, or leave --scope out and name it as {entry.source}"
            )
        )
