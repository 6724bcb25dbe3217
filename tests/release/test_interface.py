"""A program written against an earlier release's manual keeps working. Additions are fine."""

import streamdedup
from streamdedup import Deduplicator
from tests.release import interface


def test_the_library_exports_every_name(released):
    assert set(released["names"]) <= set(streamdedup.__all__)
    assert all(getattr(streamdedup, name) for name in released["names"])
    for name in ("InputError", "SettingsError", "StateError"):
        assert issubclass(getattr(streamdedup, name), streamdedup.StreamdedupError)


def test_arguments_and_fields_keep_their_names_order_and_defaults(released):
    today = interface.signatures()
    for name, parameters in released["signatures"].items():
        positional = [each[:2] for each in parameters if each[1] != "KEYWORD_ONLY"]
        assert [each[:2] for each in today[name][: len(positional)]] == positional, name
        defaults = {parameter: default for parameter, _, default in today[name]}
        for parameter, _, default in parameters:
            # A required argument may have become optional.
            assert defaults.pop(parameter) == default or default is None, (name, parameter)
        assert None not in defaults.values(), f"{name} has a new required argument"


def test_stats_keep_their_fields(released):
    with Deduplicator() as dedup:
        assert list(dedup.stats()._fields[: len(released["stats"])]) == released["stats"]


def test_simhash_gives_the_same_numbers(released, feed):
    assert [f"{streamdedup.simhash(message['text']):x}" for message in feed] == released["simhash"]


def test_every_command_keeps_its_flags(released):
    today = interface.flags()
    for command, flags in released["flags"].items():
        assert {flag: today[command].get(flag) for flag in flags} == flags, command


def test_the_lexicon_and_the_fold_table_are_frozen(released):
    """New words and foldings belong beside these: stored fingerprints were made with them."""
    assert interface.digests() == released["digests"]
