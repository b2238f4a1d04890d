import pytest

from tests.integrations.fake_agents import YAML
from tests.resident.processes import is_served, started


@pytest.fixture(autouse=True)
def shop(with_resident, memory, monkeypatch):
    """A project with a note and a lesson."""
    monkeypatch.setenv("POIMEN_PROJECT", "shop")
    memory.add("The staging database is called marigold.")
    memory.teach(YAML, fix="pip install pyyaml")
    return memory


@pytest.fixture
def resident(shop, home):
    """The home's resident process, once it answers."""
    process = started(home)
    assert is_served("brief")
    return process
