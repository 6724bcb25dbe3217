"""Describes what a user's program can rely on."""

import hashlib
import inspect
import json
from importlib.resources import files

import numpy as np
import typer
from prometheus_client.parser import text_string_to_metric_families

import streamdedup
from streamdedup.cli.app import build_app
from streamdedup.text import lexicon

FUNCTIONS = ("hamming_distance", "simhash", "similarity")
MEMBERS = ("__init__", "check", "check_many", "stats", "close", "__enter__")
CLASSES = ("Document", "Verdict", "MatchSettings", "IndexSettings")
ROUTES = ("/", "/status.json", "/metrics", "/healthz", "/readyz")


def signatures():
    """The parameters of each public callable, as [name, kind, default]."""
    callables = {name: getattr(streamdedup, name) for name in (*FUNCTIONS, *CLASSES)}
    callables |= {f"Deduplicator.{name}": getattr(streamdedup.Deduplicator, name) for name in MEMBERS}
    return {
        name: [
            [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
            for each in inspect.signature(function).parameters.values()
        ]
        for name, function in callables.items()
    }


def flags():
    """Each command's spellings of its options, each with whether it takes a value and whether it repeats."""
    root = typer.main.get_command(build_app())
    return {
        name: {
            spelling: {"switch": option.is_flag, "repeats": option.multiple}
            for option in command.params
            if option.param_type_name == "option"
            for spelling in (*option.opts, *option.secondary_opts)
        }
        for name, command in {"": root, **root.commands}.items()
    }


def metrics(exposition):
    """The type and label names of each of our metrics on a `/metrics` page."""
    return {
        family.name: {"type": family.type, "labels": sorted({name for each in family.samples for name in each.labels})}
        for family in text_string_to_metric_families(exposition)
        if family.name.startswith("streamdedup_")
    }


def digests():
    """Format 1's word lists and fold table. Both are baked into every stored fingerprint."""
    words = [
        {role: listed.split() for role, listed in lexicon.ROLES.items()},
        [line.split() for line in lexicon.SAME_WORDS.strip().splitlines()],
        lexicon.SAME_PAIRS,
        lexicon.NUMBER_WORDS.split(),
        lexicon.ORDINAL_WORDS.split(),
    ]
    with (files("streamdedup.text") / "fold_table.npz").open("rb") as file, np.load(file) as table:
        folds = table["changes"].tobytes() + table["expansions"].tobytes()
    return {
        "lexicon": hashlib.sha256(json.dumps(words).encode()).hexdigest(),
        "fold table": hashlib.sha256(folds).hexdigest(),
    }
