import os
import random
import sys
from types import SimpleNamespace

import pytest

from benchmarks.hash_embedder import HashEmbedder
from memory_pipeline.log import file_log
from tests.faults.disk import Disk


@pytest.fixture
def embedder():
    return HashEmbedder()


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """The file layer, over a folder of its own. Salts, names and times are the same in each run."""
    monkeypatch.setattr(os, "urandom", random.Random(0).randbytes)
    monkeypatch.setattr(file_log, "timestamp", lambda _: "2020-01-01T00:00:00.000Z")
    (top := tmp_path / "disk").mkdir()
    with Disk(top).installed(monkeypatch) as disk:
        yield disk


@pytest.fixture(autouse=True)
def without_expectations(monkeypatch):
    """Great Expectations writes nothing, and would take most of each rebuild's time."""
    stand_in = SimpleNamespace(check=lambda snapshot: [], require_met=lambda outcomes: None)
    monkeypatch.setitem(sys.modules, "memory_pipeline.snapshots.expectations", stand_in)
