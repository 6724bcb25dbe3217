"""Everything in Kafka that a configuration needs, and the least rights over it."""

from dataclasses import dataclass
from typing import Literal

from streamdedup.service.names import DEFAULT_SHARDS, AppSettings, Names
from streamdedup.service.settings import ServiceSettings, TopicSettings

Kind = Literal["topic", "group", "transactional id"]
Purpose = Literal["input", "output", "internal"]

# Read, Write and Delete each imply Describe.
OPERATIONS: dict[Purpose, tuple[str, ...]] = {
    "input": ("Read",),
    "output": ("Write", "DescribeConfigs"),
    "internal": ("Read", "Write", "Delete", "DescribeConfigs"),
}


@dataclass(frozen=True)
class Acl:
    """A name that ends in `*` is a prefix."""

    kind: Kind
    name: str
    operations: tuple[str, ...]


@dataclass(frozen=True)
class Needs:
    """`topics` gives each one's purpose. `shards` is what a new app would get."""

    topics: dict[str, Purpose]
    groups: list[str]
    transactional_ids: list[str]
    acls: list[Acl]
    shards: int


def needs_of(cluster: AppSettings, topics: TopicSettings, service: ServiceSettings, shards: int | None) -> Needs:
    """`shards` is how many the app has, if it exists."""
    names, sharded = cluster.names, service.role != "all"
    shards = cluster.shards or (shards or DEFAULT_SHARDS if sharded else 1)
    purposes: dict[str, Purpose] = dict.fromkeys(topics.inputs, "input")
    purposes |= dict.fromkeys(topics.outputs, "output")
    acls = [Acl("topic", name, OPERATIONS[purpose]) for name, purpose in purposes.items()] + _own_acls(names)
    purposes |= dict.fromkeys([names.changelog, *[names.handoff] * sharded], "internal")
    groups = [names.input_group, names.owners_group, *[names.handoff_group] * sharded]
    transactional_ids = [*map(names.shard_transaction, range(shards)), *[names.worker_transaction("*")] * sharded]
    if service.replaces:
        acls += _own_acls(Names(service.replaces))
    return Needs(purposes, groups, transactional_ids, acls, shards)


def _own_acls(names: Names) -> list[Acl]:
    prefix = f"{names.app_id}-*"
    return [
        Acl("topic", prefix, OPERATIONS["internal"]),
        Acl("group", names.input_group, ("Read",)),
        Acl("group", prefix, ("Read",)),
        Acl("transactional id", prefix, ("Write",)),
    ]
