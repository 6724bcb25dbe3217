"""A headless Chromium for the status page's tests."""

import os

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service

from tests.support.process import require_program

FLAGS = [
    *["headless", "disable-gpu", "disable-quic", "disable-background-networking", "disable-component-update"],
    *["disable-sync", "disable-dev-shm-usage"],
]


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = require_program("chromium", "chromium-browser", "google-chrome")
    for flag in FLAGS:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium will not start as root otherwise.
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, Service(require_program("chromedriver"))) as driver:
        yield driver
