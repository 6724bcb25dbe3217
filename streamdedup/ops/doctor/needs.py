"""Everything in Kafka that a configuration needs, the least rights over it, and a line of the doctor's report."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from streamdedup.service.config import AppConfig
from streamdedup.service.settings import Names
from streamdedup.service.topics import shards_of_new_app

Purpose = Literal["input", "output", "stories", "internal"]

# Read, Write and Delete each imply Describe.
OPERATIONS: dict[Purpose, tuple[str, ...]] = {
    "input": ("Read",),
    "output": ("Write", "DescribeConfigs"),
    "stories": ("Read", "Write", "DescribeConfigs"),
    "internal": ("Read", "Write", "Delete", "DescribeConfigs"),
}


@dataclass(frozen=True)
class Acl:
    """A name that ends in `*` is a prefix."""

    kind: Literal["topic", "group", "transactional id"]
    name: str
    operations: tuple[str, ...]


@dataclass(frozen=True)
class Needs:
    """`topics` gives each topic's purpose."""

    topics: dict[str, Purpose]
    groups: list[str]
    transactional_ids: list[str]
    acls: list[Acl]
    shards: int


def needs_of(configuration: AppConfig, existing_shards: int | None) -> Needs:
    """`existing_shards` is how many the app has, or None if it has no changelog yet."""
    app, topics, names = configuration.app, configuration.topics, configuration.names
    shards = existing_shards or shards_of_new_app(app, configuration.service.is_sharded)

    purposes: dict[str, Purpose] = dict.fromkeys(topics.inputs, "input")
    purposes |= dict.fromkeys(topics.outputs, "output")
    if topics.story_topic:
        purposes[topics.story_topic] = "stories"
    acls = [Acl("topic", name, OPERATIONS[purpose]) for name, purpose in purposes.items()] + _own_acls(names)
    if configuration.service.replaces:
        acls += _own_acls(Names(configuration.service.replaces))

    purposes[names.changelog] = "internal"
    groups = [names.input_group, names.owners_group]
    transactional_ids = [names.shard_transaction(shard) for shard in range(shards)]
    if configuration.service.is_sharded:
        purposes[names.handoff] = "internal"
        groups.append(names.handoff_group)
        transactional_ids.append(names.worker_transaction("*"))
    return Needs(purposes, groups, transactional_ids, acls, shards)


def _own_acls(names: Names) -> list[Acl]:
    prefix = f"{names.app_id}-*"
    return [
        Acl("topic", prefix, OPERATIONS["internal"]),
        Acl("group", names.input_group, ("Read",)),
        Acl("group", prefix, ("Read",)),
        Acl("transactional id", prefix, ("Write",)),
    ]


class Finding(NamedTuple):
    """The service would not work with a `problem`. A `warning` is a risk, or something that cannot be checked.

    An empty `subject` continues the finding before it.
    """

    level: Literal["ok", "warning", "problem"]
    subject: str
    detail: str
