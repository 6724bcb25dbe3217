"""How records are read."""

import codecs
import zoneinfo
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Literal

from streamdedup.errors import SettingsError
from streamdedup.settings import parse_duration, parse_size, setting

Format = Literal["auto", "json", "text", "html", "csv", "warc", "whole-file"]
DateOrder = Literal["day-first", "month-first"]
# Each has a setting, such as `text_field`, that says where in a record it is.
ROLES = ("text", "title", "id", "time", "scope", "key", "outlet")
MOST_SCOPES = 1000  # In one record's list.


@dataclass(frozen=True)
class FeedSettings:
    """Reading"""

    format: Format = setting("auto", "What a message or file holds; the last three are for files only.")
    text_field: tuple[str, ...] = setting(
        (),
        "Where the text is: a dotted path, @key or @header.NAME. a,b is the first that is there, and a+b both.",
        metavar="PATH",
        shown_default="text, or a crawler's usual field",
    )
    title_field: tuple[str, ...] = setting((), "Where the title is.", metavar="PATH", shown_default="title")
    id_field: tuple[str, ...] = setting((), "Where the id is.", metavar="PATH", shown_default="id, or a crawler's url")
    time_field: tuple[str, ...] = setting(
        (), "Where the time is.", metavar="PATH", shown_default="Kafka's timestamp; none in a file"
    )
    scope_field: tuple[str, ...] = setting(
        (), "Compare only messages that agree in this field. A list is judged once in each.", metavar="PATH"
    )
    base64: bool = setting(False, "The text field is base64.")
    charset: str | None = setting(None, "The charset of bytes that are not UTF-8.", shown_default="as declared")
    time_zone: str = setting("UTC", "The zone of times that name none, such as Asia/Shanghai or +08:00.")
    date_order: DateOrder | None = setting(None, "How to read a date such as 01/02/2024.")
    max_record_size: int = setting(
        16 << 20,
        "A larger record, once decompressed, is a dead letter.",
        parse=parse_size,
        metavar="SIZE",
        shown_default="16MB",
    )
    workers: int | None = setting(
        None, "Processes that read HTML pages.", shown_default="by the cores and the memory, up to 8"
    )
    schema_registry: str | None = setting(
        None, "Read Avro, Protobuf and JSON Schema with this registry.", metavar="URL"
    )
    registry_option: dict[str, str] = setting({}, "A property of the registry's client, such as basic.auth.user.info.")
    outlet_field: tuple[str, ...] = setting(
        (), "Where the publisher's name is.", metavar="PATH", shown_default="site or source, else the host of url"
    )
    page_deadline: timedelta = setting(
        timedelta(seconds=3),
        "HTML that takes more CPU time than this to read is a dead letter.",
        parse=parse_duration,
        metavar="DURATION",
        shown_default="3s",
    )
    key_field: tuple[str, ...] = setting(
        (),
        "Messages that agree in this field are versions of one thing, and withhold no others.",
        metavar="PATH",
        shown_default="an alert's group",
    )
    include_selector: tuple[str, ...] = setting(
        (), "Read only these elements of a page.", parse=str.strip, metavar="[HOST=]CSS"
    )
    exclude_selector: tuple[str, ...] = setting(
        (), "Leave these elements out of a page.", parse=str.strip, metavar="[HOST=]CSS"
    )
    emit: Literal["record", "text"] = setting(
        "record", "Write each record as it came, or its extracted title and text."
    )

    def __post_init__(self) -> None:
        for role in ROLES:
            _check_paths(f"{role}-field", getattr(self, f"{role}_field"))
        _check_paths("include-selector", self.include_selector)
        _check_paths("exclude-selector", self.exclude_selector)
        if self.workers is not None and not 1 <= self.workers <= 256:
            raise SettingsError("workers must be from 1 to 256")
        if not 1 << 10 <= self.max_record_size <= 1 << 30:
            raise SettingsError("max-record-size must be from 1KB to 1GB")
        if not timedelta(milliseconds=10) <= self.page_deadline <= timedelta(minutes=1):
            raise SettingsError("page-deadline must be from 10ms to 1m")
        if self.registry_option and not self.schema_registry:
            raise SettingsError("registry-option needs schema-registry")
        if self.charset is not None:
            _check_charset(self.charset)
        zone_named(self.time_zone)


def zone_named(name: str) -> tzinfo:
    """Returns the zone for a name such as Asia/Shanghai or +08:00. Raises SettingsError."""
    if name.upper() == "UTC":
        return UTC
    try:
        if name.startswith(("+", "-")):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return zoneinfo.ZoneInfo(name)
    except (ValueError, OSError, zoneinfo.ZoneInfoNotFoundError):
        raise SettingsError(f"time-zone: {name!r} is not a zone such as Asia/Shanghai or +08:00") from None


def _check_paths(name: str, paths: tuple[str, ...]) -> None:
    if isinstance(paths, str):
        raise SettingsError(f"{name} takes a tuple, such as ({paths!r},)")
    for path in paths:
        if path in ("@header", "@header.") or path.startswith("@headers."):
            raise SettingsError(f"{name}: name a header as @header.NAME")


def _check_charset(name: str) -> None:
    try:
        b"text".decode(name, "replace")
        codecs.getincrementaldecoder(name)
    except (LookupError, ValueError):
        raise SettingsError(f"charset: {name!r} is not a charset such as gb18030, big5 or cp1252") from None
