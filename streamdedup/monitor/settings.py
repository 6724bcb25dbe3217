"""Settings of the metrics port and the log."""

from dataclasses import dataclass
from typing import Literal

from streamdedup.errors import SettingsError
from streamdedup.settings import setting


@dataclass(frozen=True)
class MonitorSettings:
    """Monitoring"""

    metrics_host: str = setting(
        "127.0.0.1", "Where the metrics port listens; 0.0.0.0 lets other machines reach it.", metavar="ADDRESS"
    )
    metrics_port: int = setting(9464, "Serves /metrics, /healthz, /readyz and a status page; 0 takes any free port.")
    status_titles: Literal["loopback", "always", "never"] = setting(
        "loopback", "When the status page may show titles: only to this user on loopback, always or never."
    )

    def __post_init__(self) -> None:
        if not 0 <= self.metrics_port <= 65_535:
            raise SettingsError(f"--metrics-port must be from 0 to 65535, not {self.metrics_port}")


@dataclass(frozen=True)
class LogSettings:
    """Logging"""

    log_format: Literal["text", "json"] = setting("text", "How each line on standard error is written.")
    log_level: Literal["debug", "info", "warning", "error"] = setting("info", "The least severe lines to write.")
