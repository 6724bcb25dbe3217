"""Stored data names the format and the settings that it was made with, and is refused under any others."""

from collections.abc import Mapping

from streamdedup.errors import StateError

FORMAT = "1"


def require_same(stored: Mapping[str, str], current: Mapping[str, str], where: str, way_forward: str) -> None:
    """Raises a `StateError` that names the first setting to differ."""
    for name in {**current, **stored}:
        was, now = stored.get(name, "unset"), current.get(name, "unset")
        if was == now:
            continue
        if name == "format":
            raise StateError(f"{where} has format {was}, and this release reads format {now}; use a newer release")
        raise StateError(f"{where} was made with {name} = {was}, not {now}; {way_forward}")
