"""Times as feeds write them, to milliseconds since the Unix epoch."""

import re
import unicodedata
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal

from streamdedup.feeds.settings import DateOrder

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LONGEST = 100
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:[eE]\+?\d\d?)?")
# 1982 to 2064 as a spreadsheet counts days. As seconds, these would all be 1 January 1970.
_SPREADSHEET_DAYS = re.compile(r"[345]\d{4}(?:[.,]\d+)?")
_COMPACT_DATE = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d{6})?")
_CJK = re.compile(
    r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日号號일]?\s*(?:\(.\)|(?:星期|周|週).)?\s*"
    r"(?:(凌晨|早上|上午|午前|오전)|(中午|下午|晚上|午後|오후))?\s*"
    r"(?:(\d\d?) ?[:时時点點시] ?(?:(\d\d?) ?[:分분]? ?(?:(\d\d?) ?[秒초]?)?)?)?"
)
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(?:\d{4}|\d\d)(?![\d/])")
_NAMED_OFFSET = re.compile(r"(?:GMT|UTC) ?(?=[+-]\d)|\([^()]*\)$")
# The zone names of RFC 2822. Others, such as IST, mean different things in different places.
_ZONE_HOURS = {"UT": 0, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}


class AmbiguousDateError(ValueError):
    """A date such as 01/02/2024, with no order given."""


def parse_time(value: object, zone: tzinfo = UTC, order: DateOrder | None = None) -> int:
    """Raises ValueError for what is not a whole date. `zone` applies to times that name none.

    >>> parse_time("2024年5月1日 08:00") == parse_time("Wed, 01 May 2024 16:00:00 +0800") == parse_time(1714550400)
    True
    """
    try:
        moment = _moment(value, order)
        if isinstance(moment, int):
            return moment
        return ((moment if moment.tzinfo else moment.replace(tzinfo=zone)) - _EPOCH) // _MILLISECOND
    except ArithmeticError:
        raise ValueError("not a time") from None


def _moment(value: object, order: DateOrder | None) -> datetime | int:
    if isinstance(value, datetime):
        return value
    if not isinstance(value, str | int | float | Decimal | date) or len(text := str(value).strip()) > _LONGEST:
        raise ValueError("not a time")
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    if _COMPACT_DATE.fullmatch(text):
        return datetime.fromisoformat(f"{text[:8]}T{text[8:] or '00'}")
    if isinstance(value, str) and _SPREADSHEET_DAYS.fullmatch(text):
        return datetime(1899, 12, 30) + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    if _NUMBER.fullmatch(text):
        return _from_epoch(Decimal(text))
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return _from_cjk(parts) if (parts := _CJK.fullmatch(text)) else _from_words(text, order)


def _from_epoch(count: Decimal) -> int:
    """Seconds, milli-, micro- or nanoseconds. The size tells which, for any time from 1974 on."""
    milliseconds = count * 1000
    for _ in range(4):
        if abs(milliseconds) < 10**14:
            return int(milliseconds)
        milliseconds /= 1000
    raise ValueError("not a time")


def _from_cjk(parts: re.Match[str]) -> datetime:
    year, month, day, morning, afternoon, *clock = parts.groups()
    hour, minute, second = (int(part or 0) for part in clock)
    if morning or afternoon:
        hour = hour % 12 + (12 if afternoon else 0)
    return datetime(int(year), int(month), int(day), hour, minute, second)


def _from_words(text: str, order: DateOrder | None) -> datetime:
    from dateutil import parser

    day_first = False
    if numbers := _YEAR_LAST.search(text):
        first, second = int(numbers[1]), int(numbers[3])
        is_dotted = numbers[2] == "."  # No country writes the month first with dots.
        if order is None and not is_dotted and first != second and max(first, second) <= 12:
            raise AmbiguousDateError(f"the date {numbers[0]} can be read two ways; set --date-order")
        day_first = order == "day-first" or (order is None and is_dotted)
    # dateutil reads GMT+8 as POSIX does, eight hours west.
    text = _NAMED_OFFSET.sub("", text)
    # It also fills gaps from a default. Two defaults that give two answers show a gap.
    one, other = (
        parser.parse(text, default=default, dayfirst=day_first, tzinfos=_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if one.date() != other.date():
        raise ValueError("not a whole date")
    return one


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    return timezone(timedelta(hours=_ZONE_HOURS[name])) if name in _ZONE_HOURS else None
