import json
import logging

import pytest

from memory_pipeline.domain.errors import ServiceError
from memory_pipeline.server.auth.oidc import IssuerKeys
from memory_pipeline.server.observability import log_to
from tests.support import closed_port


@pytest.fixture
def server_log(tmp_path, monkeypatch):
    """The logging of `mem serve`, for the length of a test."""
    loggers = {logger: logger.level for logger in (logging.root, logging.getLogger("poimen"))}
    monkeypatch.setattr(logging.root, "handlers", [])
    log_to(handler := logging.FileHandler(tmp_path / "serve.log"))
    yield tmp_path / "serve.log"
    handler.close()
    logging.captureWarnings(False)
    for logger, level in loggers.items():
        logger.setLevel(level)


def test_an_issuer_that_is_away_is_in_the_servers_log(server_log):
    with pytest.raises(ServiceError):
        IssuerKeys(f"http://127.0.0.1:{closed_port()}", ["RS256"]).published((None, "RS256"))
    [line] = map(json.loads, server_log.read_text().splitlines())
    assert line["message"].startswith("Cannot fetch the issuer's keys.")
