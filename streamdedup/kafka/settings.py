"""Which cluster to connect to, and how."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from streamdedup.errors import SettingsError
from streamdedup.settings import setting


def require_name(setting_name: str, name: str, longest: int = 249) -> None:
    """Raises `SettingsError` unless Kafka would take `name` as a topic's name."""
    if not re.fullmatch(rf"[A-Za-z0-9._-]{{1,{longest}}}", name) or name in (".", ".."):
        raise SettingsError(f"{setting_name} {name!r} must be 1 to {longest} letters, digits, '.', '_' or '-'")


@dataclass(frozen=True)
class ClusterSettings:
    """Kafka"""

    bootstrap_servers: tuple[str, ...] = setting((), "Brokers to connect to.", short="-b", metavar="HOST:PORT")
    app_id: str = setting("streamdedup", "Names this app's groups, transactional ids and internal topics.")
    properties: Mapping[str, str] = setting({}, "A librdkafka property. Repeatable.", name="kafka", short="-X")
    secret_files: Mapping[str, str] = setting(
        {}, "A librdkafka property whose value is in a file. Repeatable.", name="secret-file", metavar="NAME=PATH"
    )
    token_callback: str | None = setting(
        None, "A Python function that gives SASL OAUTHBEARER tokens.", metavar="MODULE:FUNCTION"
    )

    def __post_init__(self) -> None:
        if not self.bootstrap_servers:
            raise SettingsError("name the brokers with --bootstrap-servers HOST:PORT")
        require_name("app-id", self.app_id, longest=200)
