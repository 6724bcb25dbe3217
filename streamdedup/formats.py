"""The version of every stored format, and the check that stored data suits this process.

Each format extends the one before, so this release reads all versions up to its own. The same check refuses newer ones.
"""

from collections.abc import Mapping

from streamdedup.errors import StateError

FINGERPRINTS = 3  # Index keys, sketches and evidence.
DISK = 3  # A state directory.
CHANGELOG = 3  # The changelog topic's records and checkpoints.
HANDOFF = 3  # The topic from fingerprint workers to shards.

# An identity maps these two names to versions, and the name of each setting that shapes fingerprints to its value.
_VERSIONS = ("format", "fingerprints")


def require_same(stored: Mapping[str, str], current: Mapping[str, str], where: str, way_forward: str) -> None:
    """Raises a `StateError` if the stored identity has a newer version, or names the first setting that differs."""
    for name in _VERSIONS:
        was, now = stored.get(name, "1"), current.get(name, "1")
        if not was.isdecimal() or int(was) > int(now):
            raise StateError(f"{where} has {name} {was}, and this release reads up to {now}; use a newer release")
    for name in {**current, **stored}:
        was, now = stored.get(name, "unset"), current.get(name, "unset")
        if name not in _VERSIONS and was != now:
            raise StateError(f"{where} was made with {name} = {was}, not {now}; {way_forward}")
