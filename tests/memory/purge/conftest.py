import pytest

from tests.support.speed import skip_expectations
from tests.workflow.conftest import quickly, renders, shop  # noqa: F401


@pytest.fixture(autouse=True)
def expectations_only_in_slow_tests(request, monkeypatch):
    if not request.node.get_closest_marker("slow"):
        skip_expectations(monkeypatch)
