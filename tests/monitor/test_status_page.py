"""The status page in headless Chromium."""

from selenium.webdriver.support.select import Select

from streamdedup.model import Document, Verdict
from streamdedup.monitor.monitor import Monitor
from streamdedup.monitor.settings import MonitorSettings
from tests.api import served
from tests.support.waiting import wait_for

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>大桥</b> &amp;"


def serving(**settings):
    return Monitor(MonitorSettings(metrics_port=0, **settings), "news", "all", "hybrid")


def commit(monitor, title="Ferry launched", original="first", scope=""):
    copy = Verdict("second", "duplicate", duplicate_of=original, similarity=0.9, reason="the same text")
    uniques = [Verdict("other", "unique")] * 3
    monitor.committed([copy, *uniques], [Document("second", "", title, scope=scope, outlet=title), None, None, None])


def wait_to_read(browser, element_id, text):
    def content():
        return browser.execute_script("return document.getElementById(arguments[0]).innerText", element_id)

    wait_for(lambda: text in content(), lambda: f"{text!r} in {content()!r}", timeout=60)


def count(browser, selector):
    return browser.execute_script("return document.querySelectorAll(arguments[0]).length", selector)


def test_shows_the_figures_as_they_change_and_then_that_the_service_has_gone(browser):
    with serving() as monitor:
        monitor.set_state("restoring")
        monitor.restored(1, remaining=1200)
        browser.get(monitor.url)
        wait_to_read(browser, "problem", "restoring, 1,200 changelog records to go")

        monitor.set_state("owner")
        monitor.set_lag(12_345)
        commit(monitor)
        for element_id, text in [
            ("state", "owner"),
            ("lag", "12,345"),
            ("share", "25%"),
            ("stories", "Ferry launched"),
            ("stories-past-hour", "Ferry launched"),
        ]:
            wait_to_read(browser, element_id, text)
        wait_to_read(browser, "copies", "the same text")
        wait_for(lambda: count(browser, "rect.unique") == count(browser, "rect.duplicate") == 1, "the chart's bars")
        loaded = browser.execute_script("return performance.getEntriesByType('resource').map((each) => each.name)")
        assert loaded and all(url.startswith(monitor.url) for url in loaded)
        assert [entry for entry in browser.get_log("browser") if monitor.url in entry["message"]] == []
    wait_to_read(browser, "state", "unreachable")


def test_markup_in_a_title_or_an_id_stays_text(browser):
    with serving() as monitor:
        commit(monitor, title=MARKUP + "\ud800", original=f"id{MARKUP}", scope=f"in{MARKUP}")
        browser.get(monitor.url)
        for table in ("stories", "copies"):
            wait_to_read(browser, table, MARKUP + "\ufffd")
            wait_to_read(browser, table, f"id{MARKUP}")
            wait_to_read(browser, table, f"in{MARKUP}")
        assert count(browser, "img, b") == 0
        assert browser.title == "streamdedup"


def test_one_scope_can_be_chosen(browser):
    with serving() as monitor:
        commit(monitor, "Ferry launched", "first", scope="coast & 海")
        commit(monitor, "Library fire", "other", scope="inland")
        browser.get(monitor.url)
        wait_to_read(browser, "stories", "Library fire")
        Select(browser.find_element("id", "scope")).select_by_value("coast & 海")
        wait_for(lambda: count(browser, "#stories tr, #stories-past-hour tr") == 2, "one story in each table")
        wait_to_read(browser, "stories", "Ferry launched")
        assert count(browser, "#search:not([hidden])") == 0


def test_without_titles_it_shows_ids_and_fits_a_phone(browser):
    with serving(status_titles="never") as monitor:
        commit(monitor, original="https://news.example/" + "long" * 100)
        browser.set_window_size(400, 800)
        browser.get(monitor.url)
        wait_to_read(browser, "stories", "https://news.example/")
        assert "Ferry" not in browser.page_source
        assert count(browser, "#titles-hidden:not([hidden])") == 1
        assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def search(browser, question, **fields):
    wait_for(lambda: count(browser, "#search:not([hidden])"), "the search box")
    for name, value in {"question": question, **fields}.items():
        browser.execute_script("arguments[0].value = arguments[1]", browser.find_element("id", name), value)
    browser.find_element("css selector", "#search button").click()


def test_the_search_box_asks_the_api_with_its_token_and_markup_stays_text(browser):
    text, title = served.SAMPLES["en-1"]["text"], "&lt;b&gt;大桥&lt;/b&gt;"
    original = {"id": MARKUP, "title": title, "text": text, "url": "https://wire.example/ferry?a=1&b=2", "site": MARKUP}
    with served.serving(served.TOKEN, scope_field=("tenant",)) as api:
        verdict, _ = api.feed({**original, "tenant": "coast"}, {**original, "id": "copy", "url": "", "tenant": "coast"})
        browser.get(api.monitor.url)
        search(browser, text, **{"question-scope": "coast"})
        wait_to_read(browser, "answer", "needs its token")
        assert verdict.story not in browser.page_source

        search(browser, text + " (Coast Wire)", token=served.TOKEN)
        for expected in ("duplicate", f"{MARKUP} (news:0:7)", verdict.story, "<b>大桥</b>", "1 copy, 1 outlet"):
            wait_to_read(browser, "answer", expected)
        assert count(browser, "img, b") == 0
        assert browser.title == "streamdedup"

        for question, expected in [
            (MARKUP, "delivered as unique"),
            ("https://wire.example/other", "No delivered document"),
            (original["url"], "delivered as unique"),
            ("Otters return to the Wren", "Verdict\nunique"),
            (verdict.story, f"First report\n{MARKUP}"),
        ]:
            search(browser, question)
            wait_to_read(browser, "answer", expected)
        api.shards[0].behind = "restoring"
        search(browser, text)
        wait_to_read(browser, "answer", "is behind: restoring")


def test_the_search_box_works_with_no_token_on_loopback_and_hides_titles_as_the_page_does(browser):
    with served.serving(status_titles="never") as api:
        api.feed(served.SAMPLES["en-1"], served.SAMPLES["en-2"])
        browser.get(api.monitor.url)
        search(browser, "en-1")
        wait_to_read(browser, "answer", "1 copy")
        assert "electric ferry" not in browser.page_source
        assert count(browser, "#token[hidden], #question-scope[hidden]") == 2
