import logging
from contextlib import closing

import pytest

from tests.service.app import App


@pytest.fixture
def bare_app(cluster, tmp_path, caplog):
    """An app none of whose topics exist."""
    caplog.set_level(logging.INFO, "streamdedup")
    with closing(App(cluster, tmp_path)) as app:
        yield app


@pytest.fixture
def app(bare_app):
    """An app with an input of one partition."""
    return bare_app.create_input()
