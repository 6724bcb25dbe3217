"""The status page in headless Chromium."""

from selenium.webdriver.support.select import Select

from streamdedup.model import Verdict
from tests.api.served import MARKUP, SAMPLES, serving
from tests.support.waiting import wait_for


def feed_with_a_copy(api, name, **fields):
    api.feed({**SAMPLES[name], **fields}, {**SAMPLES[name], **fields, "id": "copy"})


def test_shows_the_figures_as_they_change_and_then_that_the_service_has_gone(browser):
    with serving() as api:
        monitor = api.monitor
        monitor.set_state("restoring")
        monitor.restored(1, remaining=1200)
        browser.get(monitor.url)
        browser.wait_to_read("#problem", "restoring, 1,200 changelog records to go")

        feed_with_a_copy(api, "en-1")
        monitor.set_state("owner")
        monitor.set_lag(12_345)
        monitor.committed([Verdict("a", "duplicate"), *[Verdict("b", "unique")] * 3])
        for selector, text in {"#lag": "12,345", "#state": "owner", "#share": "25%", "#copies": "copies en-1"}.items():
            browser.wait_to_read(selector, text)
        for table in ("#stories", "#stories-past-hour"):
            browser.wait_to_read(table, SAMPLES["en-1"]["title"])
        browser.wait_to_read("#peak", "4 a second")
        assert len(browser.texts("rect.unique, rect.duplicate")) == 2

        monitor.set_state("restoring")
        monitor.set_problem("cannot reach Kafka")
        monitor.set_lag(None)
        for selector, text in {"#lag": "unknown", "#state": "blocked", "#problem": "cannot reach Kafka"}.items():
            browser.wait_to_read(selector, text)
        assert browser.complaints() == []
    browser.wait_to_read("#state", "unreachable")


def test_one_scope_can_be_chosen_while_text_is_selected_and_markup_stays_text_on_a_phone(browser):
    with serving(scope_field=("tenant",), status_titles="never") as api:
        feed_with_a_copy(api, "en-1", id=MARKUP + "long" * 100, tenant=f"in{MARKUP}")
        feed_with_a_copy(api, "zh-1", tenant="inland")
        browser.emulate(width=380)
        browser.get(api.monitor.url)
        browser.wait_to_read("#stories", "zh-1")
        browser.execute_script("getSelection().selectAllChildren(document.getElementById('stories'))")
        Select(browser.find_element("id", "scope")).select_by_index(1)
        wait_for(lambda: len(browser.texts("tbody tr")) == 3, "one row in each table")
        assert all(f"in{MARKUP}" in row for row in browser.texts("tbody tr"))
        assert browser.texts("img, tbody b") == [] and browser.title == "streamdedup"
        assert "ferry" not in browser.page_source and browser.fits()
        browser.wait_to_read("footer", "Titles are hidden")
