import pytest

from tests.stories.support import App


@pytest.fixture
def app(tmp_path):
    with App(tmp_path) as app:
        yield app
