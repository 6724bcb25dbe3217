"""Times as feeds write them, to milliseconds since the Unix epoch.

The standard library reads ISO 8601, and dateutil the rest. This module adds what is particular to feeds: counts of
unknown units, Chinese, Japanese and Korean dates, and refusing to guess.
"""

import re
import unicodedata
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal

from streamdedup.feeds.settings import DateOrder

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
# Programs write a time outside these to mean "none": zero, year 1, a spreadsheet's 1899, or 9999-12-31.
EARLIEST_TIME = (datetime(1971, 1, 1, tzinfo=UTC) - _EPOCH) // _MILLISECOND
_LATEST_TIME = (datetime(3000, 1, 1, tzinfo=UTC) - _EPOCH) // _MILLISECOND

_LONGEST = 100
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:[eE]\+?\d\d?)?")
# 1982 to 2064 as a spreadsheet counts days. As seconds, these would all be 1 January 1970.
_SPREADSHEET_DAYS = re.compile(r"[345]\d{4}(?:[.,]\d+)?")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_COMPACT_DATE = re.compile(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d(?:\d{4}|\d{6})?")
_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(?:\d{4}|\d\d)(?![\d/])")
_FOUR_DIGITS = re.compile(r"(?<![\d+])(?<!:\d\d-)(?<! -)\d{4}(?!\d)")
_OFFSET_PREFIX_OR_COMMENT = re.compile(r"(?:GMT|UTC) ?(?=[+-]\d)|\([^()]*\)$")
# The zone names of RFC 2822. Others, such as IST, mean different things in different places.
_ZONE_HOURS = {"UT": 0, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}

# The first of the twelve hours that each part of the day may mean. The night runs on into the next date.
_FIRST_HOURS = {
    **dict.fromkeys(("凌晨", "清晨", "早晨", "早上", "上午", "午前", "오전", "새벽"), 0),
    "中午": 6,
    **dict.fromkeys(("下午", "傍晚", "午後", "오후"), 12),
    **dict.fromkeys(("晚上", "晚间", "晚間", "夜里", "夜间", "深夜", "半夜", "晚", "밤"), 17),
}
_CJK_DATE = re.compile(
    r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日号號일]?\s*(?:\(.\)|(?:星期|周|週).|.曜日|.요일)?"
)
_CJK_CLOCK = re.compile(r"(\d\d?) ?[时時点點시] ?(?:(半)|(\d\d?) ?[分분]? ?(?:(\d\d?) ?[秒초]?)?)?")
_PART_OF_DAY = re.compile(rf"({'|'.join(_FIRST_HOURS)})\s*(\d\d?)(?=:)")


class AmbiguousDateError(ValueError):
    """A date such as 01/02/2024, with no order given."""


def parse_time(value: object, zone: tzinfo = UTC, order: DateOrder | None = None) -> int:
    """Raises ValueError for what is not a whole date, or is an absurd one. `zone` applies to times that name none.

    >>> parse_time("2024年5月1日 08:00") == parse_time("Wed, 01 May 2024 16:00:00 +0800") == parse_time(1714550400)
    True
    """
    try:
        moment = value if isinstance(value, datetime) else _read(value, order)
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=zone)
        milliseconds = (moment - _EPOCH) // _MILLISECOND
    except ArithmeticError:
        raise ValueError("not a time") from None
    if not EARLIEST_TIME <= milliseconds < _LATEST_TIME:
        raise ValueError("an absurd time")
    return milliseconds


def _read(value: object, order: DateOrder | None) -> datetime:
    if not isinstance(value, str | int | float | Decimal | date):
        raise ValueError("not a time")
    text = str(value).strip()
    if len(text) > _LONGEST:
        raise ValueError("not a time")
    if text[4:5] == "-" and text.isascii():  # The commonest form, which none of the patterns below need look at.
        return _from_text(text, order)
    if _COMPACT_DATE.fullmatch(text):
        return datetime.fromisoformat(f"{text[:8]}T{text[8:] or '00'}")
    if isinstance(value, str) and _SPREADSHEET_DAYS.fullmatch(text):
        days = float(text.replace(",", "."))
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(days * 86_400))
    if _NUMBER.fullmatch(text):
        return _from_epoch(Decimal(text))
    if not text.isascii():
        return _from_cjk(unicodedata.normalize("NFKC", text), order)
    return _from_text(text, order)


def _from_epoch(count: Decimal) -> datetime:
    """Takes seconds, milli-, micro- or nanoseconds. The size tells which, for any time from 1974 on."""
    milliseconds = count * 1000
    for _ in range(4):
        if abs(milliseconds) < 10**14:
            return _EPOCH + int(milliseconds) * _MILLISECOND
        milliseconds /= 1000
    raise ValueError("not a time")


def _from_cjk(text: str, order: DateOrder | None) -> datetime:
    """Rewrites the date and the clock in digits. A part of the day, such as 下午, then moves the hour."""
    text = _CJK_DATE.sub(r"\1-\2-\3 ", text)
    text = _CJK_CLOCK.sub(_clock_in_digits, text)
    part_of_day = _PART_OF_DAY.search(text)
    if not part_of_day:
        return _from_text(text.strip(), order)
    first_hour, hour = _FIRST_HOURS[part_of_day[1]], int(part_of_day[2])
    if hour <= 12:
        hour = first_hour + (hour - first_hour) % 12
    return _from_text(_PART_OF_DAY.sub(" 00", text), order) + timedelta(hours=hour)


def _clock_in_digits(clock: re.Match[str]) -> str:
    hour, half, minute, second = clock.groups("0")
    return f"{hour}:{30 if half == '半' else int(minute):02}:{int(second):02} "


def _from_text(text: str, order: DateOrder | None) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return _from_words(text, order)


def _from_words(text: str, order: DateOrder | None) -> datetime:
    from dateutil import parser

    day_first = _is_day_first(text, order)
    text = _OFFSET_PREFIX_OR_COMMENT.sub("", text)  # dateutil reads GMT+8 as POSIX does, eight hours west.
    # dateutil fills gaps from a default. Two defaults that give two answers show a gap.
    one, other = (
        parser.parse(text, default=default, dayfirst=day_first, tzinfos=_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if one.date() != other.date():
        raise ValueError("not a whole date")
    if f"{one.year % 100:04}" in _FOUR_DIGITS.findall(text):  # It also reads the year 0001 as 2001.
        raise ValueError("an absurd time")
    return one


def _is_day_first(text: str, order: DateOrder | None) -> bool:
    """Raises AmbiguousDateError where that cannot be told, and matters."""
    numbers = _YEAR_LAST.search(text)
    if not numbers:
        return False
    if order is not None:
        return order == "day-first"
    if numbers[2] == ".":  # No country writes the month first with dots.
        return True
    first, second = int(numbers[1]), int(numbers[3])
    if first != second and 1 <= first <= 12 and 1 <= second <= 12:
        raise AmbiguousDateError(f"the date {numbers[0]} can be read two ways; set --date-order")
    return False


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name in _ZONE_HOURS:
        return timezone(timedelta(hours=_ZONE_HOURS[name]))
    return None
