import logging

import pytest

from tests.ops.app import apps_on


@pytest.fixture
def new_app(cluster, caplog):
    caplog.set_level(logging.INFO, "streamdedup")
    with apps_on(cluster) as make:
        yield make
