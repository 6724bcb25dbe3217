import pytest

from tests.ops.app import apps_on


@pytest.fixture
def new_app(cluster):
    with apps_on(cluster) as make:
        yield make


@pytest.fixture
def app(new_app):
    return new_app()
