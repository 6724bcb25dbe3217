"""The log: one line an event on standard error, as text or JSON, with secrets masked."""

import json
import logging
import re
import sys
from collections.abc import Iterable
from datetime import UTC, datetime

from streamdedup.monitor.settings import LogSettings

MASK = "***"
# Ids and field names come from the feed; they must not forge a line or drive the terminal.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Returns `text` on one line, with control characters written as escapes."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def masked(text: str, secrets: Iterable[str]) -> str:
    """Returns `text` with each secret replaced. The longest go first, since one may contain another."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool, secrets: Iterable[str]) -> None:
        super().__init__()
        self._as_json = as_json
        self._secrets = tuple(secrets)

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        message = masked(record.getMessage(), self._secrets)
        trace = masked(self.formatException(record.exc_info), self._secrets) if record.exc_info else ""
        if self._as_json:
            fields = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
            if trace:
                fields["exception"] = trace
            return json.dumps(fields)
        line = f"{time} {record.levelname:<7} {printable(message)}"
        return f"{line}\n{trace}" if trace else line


def configure_logging(settings: LogSettings, secrets: Iterable[str] = ()) -> None:
    """Sends streamdedup's log, and other libraries' warnings, to standard error. `secrets` never appear in it."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(settings.log_format == "json", secrets))
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.getLogger("streamdedup").setLevel(level)
    logging.captureWarnings(True)
