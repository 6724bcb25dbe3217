import json
from datetime import UTC, datetime

import pytest

from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import RawRecord
from tests.feeds.samples import PORT, read_one
from tests.feeds.shared_pool import POOL

MIDNIGHT = int(datetime(2024, 5, 1, tzinfo=UTC).timestamp() * 1000)
AFTERNOON = MIDNIGHT + (15 * 60 + 30) * 60_000
ARRIVAL = MIDNIGHT + 7


def read_time(value, **settings):
    return read_one({"text": "x", "at": value}, timestamp=ARRIVAL, time_field=("at",), **settings)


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
        "2024年5月1日下午3点半",
        "2024年5月1日 23:30 GMT+8",
        "2024-05-01 下午 03:30:00",
        "2024年5月1日(水) 午後3時30分",
        "2024년 5월 1일 수요일 오후 3시 30분",
        "202405011530",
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


@pytest.mark.parametrize(
    ("clock", "hour"),
    [
        *[("凌晨12:10", 0), ("凌晨1:10", 1), ("上午11:10", 11), ("中午11:10", 11), ("中午12:10", 12), ("中午1:10", 13)],
        *[("午後0:10", 12), ("下午12:10", 12), ("下午15:10", 15), ("傍晚6:10", 18), ("晚上11:10", 23)],
        *[("晚上23:10", 23), ("晚上12:10", 24), ("晚上1:10", 25), ("深夜11点10分", 23)],
    ],
)
def test_a_part_of_the_day_moves_the_hour(clock, hour):
    assert read_time(f"2024年5月1日 {clock}").time == MIDNIGHT + (hour * 60 + 10) * 60_000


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
    assert read_time(value).time == ARRIVAL


@pytest.mark.parametrize(
    "value",
    [
        *(0, -1, 3600, "1970-01-01T08:00:00+08:00", "1969-12-31", "1899-12-30", "0000-00-00 00:00:00"),
        *("0001-01-01T00:00:00Z", "1/1/0001 12:00:00 AM", "Mon, 01 Jan 0001 00:00:00 +0000", "9999-12-31"),
    ],
)
def test_an_absurd_time_is_unreadable(value):
    assert read_time(value).time == ARRIVAL


def test_the_year_2000_is_not_taken_for_the_year_0_of_its_zone():
    assert read_time("Sat, 01 Jan 2000 00:00:00 +0000").time == read_time("1 Jan 2000 00:00 -0000").time == 946684800000


@pytest.mark.parametrize("text", [PORT, f"<p>{PORT}</p>"])
def test_timestamps_are_capped_or_dropped_on_every_path(text):
    value = json.dumps({"text": text}).encode()
    raws = [RawRecord(value, "s", timestamp) for timestamp in (1 << 60, 1 << 60, MIDNIGHT + 1, 0, 5, None, 10**12)]
    with RecordReader(FeedSettings(), clock=lambda: MIDNIGHT / 1000, pool=POOL) as reader:
        assert [document.time for document in reader.read(raws)] == [MIDNIGHT] * 3 + [None] * 3 + [10**12]
    assert (reader.future_times, reader.unreadable_times) == (2, 2)


def test_future_times_are_capped_and_counted_and_so_are_unreadable_ones():
    values = [{"at": "2999-01-01"}, {"at": "None", "seen": MIDNIGHT}, {"at": "soon"}]
    raws = [RawRecord(json.dumps({"text": "x", **value}).encode(), "s") for value in values]
    with RecordReader(FeedSettings(time_field=("at", "seen")), clock=lambda: AFTERNOON / 1000) as reader:
        future, fallback, unknown = (document.time for document in reader.read(raws))
    assert future == AFTERNOON
    assert (fallback, unknown, reader.future_times, reader.unreadable_times) == (MIDNIGHT, None, 1, 1)
