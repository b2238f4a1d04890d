import pytest

from tests.support.shop import Shop, rendering_once


@pytest.fixture(scope="session")
def renders(tmp_path_factory):
    return tmp_path_factory.mktemp("renders")


@pytest.fixture(autouse=True)
def quickly(monkeypatch, renders, user_home):
    monkeypatch.setattr("memory_pipeline.prompts.registry.render", rendering_once(renders))
    monkeypatch.setattr("memory_pipeline.workflow.engine.attempt.BACKOFF", (0,))


@pytest.fixture
def shop(tmp_path, home):
    return Shop(tmp_path, home)
