import pytest

from tests.support.service import map_town, running, service_for


@pytest.fixture(scope="session")
def town(tmp_path_factory):
    return map_town(tmp_path_factory.mktemp("town"))


@pytest.fixture(scope="session")
def live(town):
    with running(service_for(model=town.model, imagery=[town.image])) as client:
        yield client


@pytest.fixture(scope="session")
def finished(town):
    with running(service_for(town.out, model=town.model)) as client:
        yield client
