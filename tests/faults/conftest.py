import os
import random

import pytest

from benchmarks.hash_embedder import HashEmbedder
from memory_pipeline.log import file_log
from tests.faults.disk import Disk
from tests.support.speed import skip_expectations


@pytest.fixture
def embedder():
    return HashEmbedder()


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """A fault-injecting disk over a new folder. Salts, names and times are deterministic."""
    monkeypatch.setattr(os, "urandom", random.Random(0).randbytes)
    monkeypatch.setattr(file_log, "timestamp", lambda _: "2020-01-01T00:00:00.000Z")
    (top := tmp_path / "disk").mkdir()
    with Disk(top).installed(monkeypatch) as disk:
        yield disk


@pytest.fixture(autouse=True)
def without_expectations(monkeypatch):
    skip_expectations(monkeypatch)
