"""A headless Chromium for the tests of the console and the status page."""

import os

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.chrome.service import Service

from tests.support.process import require_program
from tests.support.waiting import wait_for

FLAGS = [
    *["headless", "disable-gpu", "disable-quic", "disable-background-networking", "disable-component-update"],
    *["disable-sync", "disable-dev-shm-usage"],
]


class Browser(webdriver.Chrome):
    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((each) => each.innerText ?? '')"
        return self.execute_script(script, selector)

    def wait_to_read(self, selector, text):
        wait_for(lambda: text in " ".join(self.texts(selector)), lambda: f"{text!r} in {self.texts('body')}", 60)

    def press(self, *keys):
        ActionChains(self).send_keys(*keys).perform()

    def click(self, selector):
        self.find_element("css selector", selector).click()

    def emulate(self, width=1200, language="en", height=800):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.execute_cdp_cmd("Emulation.setUserAgentOverride", {"userAgent": "Chromium", "acceptLanguage": language})

    def fits(self):
        return self.execute_script("return document.documentElement.scrollWidth <= innerWidth")

    def complaints(self):
        """What scripts have thrown, and what the content security policy has refused, since the last call."""
        return [entry["message"] for entry in self.get_log("browser") if entry["source"] in ("javascript", "security")]


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = require_program("chromium", "chromium-browser", "google-chrome")
    for flag in FLAGS:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium will not start as root otherwise.
    options.accept_insecure_certs = True  # The tests' TLS proxy signs its own.
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with Browser(options, Service(require_program("chromedriver"))) as driver:
        yield driver
