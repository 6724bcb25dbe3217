import json
import time
from datetime import UTC, datetime

import pytest

from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import RawRecord
from tests.feeds.samples import read_one

MIDNIGHT = int(datetime(2024, 5, 1, tzinfo=UTC).timestamp() * 1000)
AFTERNOON = MIDNIGHT + (15 * 60 + 30) * 60_000


def read_time(value, **settings):
    return read_one({"text": "x", "at": value}, timestamp=7, time_field=("at",), **settings)


@pytest.mark.parametrize(
    "value",
    [
        "2024-05-01T15:30:00Z",
        "2024-05-01 23:30:00+08:00",
        " 2024-05-01 15:30 ",
        "2024-05-01 15:30:00 UTC",
        "2024/5/1 15:30",
        "20240501153000",
        "Wed, 01 May 2024 23:30:00 +0800",
        "Wed, 1 May 2024 11:30:00 EDT",
        "Wed May 01 2024 23:30:00 GMT+0800 (China Standard Time)",
        "May 1, 2024 3:30 PM",
        "1.5.2024 15:30",
        "45413.645833",
        "2024年5月1日 15:30",
        "２０２４年０５月０１日15时30分",
        "2024年5月1日 星期三 下午3:30",
        AFTERNOON // 1000,
        AFTERNOON / 1000,
        str(AFTERNOON),
        AFTERNOON * 1000,
        AFTERNOON * 1_000_000,
        {"$date": AFTERNOON},
    ],
)
def test_every_usual_form_gives_the_same_time(value):
    assert read_time(value).time == AFTERNOON


@pytest.mark.parametrize("value", ["2024-05-01", "2024年5月1日", 20240501, "01-May-24"])
def test_a_date_alone_is_its_midnight(value):
    assert read_time(value).time == MIDNIGHT


@pytest.mark.parametrize("zone", ["Asia/Shanghai", "+08:00"])
def test_the_time_zone_applies_only_to_times_that_name_none(zone):
    assert read_time("2024-05-01 08:00", time_zone=zone).time == MIDNIGHT
    assert read_time("2024-05-01T00:00Z", time_zone=zone).time == MIDNIGHT


def test_an_ambiguous_date_is_not_guessed():
    assert "--date-order" in read_time("01/05/2024").reason
    assert read_time("01/05/2024", date_order="day-first").time == MIDNIGHT
    assert read_time("05/01/2024", date_order="month-first").time == MIDNIGHT
    assert read_time("30/04/2024").time == read_time("4/30/2024").time == MIDNIGHT - 86_400_000


@pytest.mark.parametrize("value", [None, "None", "", "yesterday", "May 2024", "15:30", "2024-13-45", True, [1], 1e300])
def test_an_unreadable_time_falls_back_to_the_timestamp(value):
    assert read_time(value).time == 7


def test_future_times_are_capped_and_counted_and_so_are_unreadable_ones():
    values = [{"at": "2999-01-01"}, {"at": "None", "seen": MIDNIGHT}, {"at": "soon"}]
    raws = [RawRecord(json.dumps({"text": "x", **value}).encode(), "s") for value in values]
    with RecordReader(FeedSettings(time_field=("at", "seen"))) as reader:
        before = int(time.time() * 1000)
        future, fallback, unknown = (document.time for document in reader.read(raws))
    assert before <= future <= time.time() * 1000
    assert (fallback, unknown, reader.future_times, reader.unreadable_times) == (MIDNIGHT, None, 1, 1)
