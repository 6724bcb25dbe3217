from datetime import datetime

import openpyxl
import pytest

from streamdedup.errors import InputError
from tests.feeds.files.saved import RECORDS, ROWS, as_records, skipped_in, workbook
from tests.feeds.samples import PORT, read_file


@pytest.mark.parametrize("date", [datetime(2024, 5, 1, 12), 45413.5])
def test_numbers_and_dates_read_as_they_are_shown_and_rows_keep_their_numbers(tmp_path, date):
    rows = [[], [None, "Report"], [None, "ID", "Date", "Text"], [None, 7, date, PORT]]
    (document,) = read_file(tmp_path / "f.xlsx", workbook({"News": rows}), time_field=("date",))
    assert (document.id, document.time, document.source) == ("7", 1_714_564_800_000, f"{tmp_path}/f.xlsx:4")


def test_each_sheet_with_a_header_is_read_and_the_others_are_named(tmp_path):
    sheets = {"Notes": [["Exported in May"]], "May": ROWS[:2], "Empty": [], "Old": ROWS, "June": [ROWS[0], *ROWS[2:]]}
    documents = read_file(tmp_path / "f.xlsx", workbook(sheets, hidden=["Old"]))
    assert as_records(documents) == RECORDS
    assert documents[-1].source.endswith("f.xlsx:June:3")
    assert skipped_in(tmp_path / "f.xlsx") == [
        "1 skipped: hidden sheets",
        "1 skipped: the sheet 'Notes', which has no column of text",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (workbook({"News": [["Report"], ["ref", "story"], [1, "x"]]}), "has: ref, story; name the column"),
        (workbook({"News": [["text", "text"], [1, "x"]]}), "two columns are named text"),
        (workbook({"News": ROWS})[:-99], "cannot be read as a workbook"),
    ],
    ids=["no column", "two columns", "cut short"],
)
def test_a_workbook_that_cannot_be_read_names_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_file(tmp_path / "f.xlsx", content)


@pytest.mark.parametrize(("value", "style"), [(1e12, "[h]:mm"), (1e9, "[h]:mm"), (-1e300, "yyyy-mm-dd")])
def test_a_time_out_of_range_costs_only_its_row(tmp_path, value, style):
    book = openpyxl.Workbook()
    for row in ["text", "took"], ["first", value], ["second", 1]:
        book.active.append(row)
    book.active["B2"].number_format = style
    book.save(tmp_path / "f.xlsx")
    first, second = read_file(tmp_path / "f.xlsx")
    assert ("out of range" in first.reason, second.text) == (True, "second")
