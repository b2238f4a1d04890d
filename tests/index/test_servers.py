"""A home whose indexes are in PostgreSQL and OpenSearch."""

from memory_pipeline.memory.health import probe_services
from memory_pipeline.settings import Settings, load_settings


def test_servers_that_are_well_have_no_fault(servers, home):
    assert probe_services(load_settings(home)) == {"postgres": None, "opensearch": None}
    assert probe_services(Settings()) == {}
