"""Ways to keep `make test` fast."""

import sys
from types import SimpleNamespace

import pytest


def first_is_quick(*cases):
    """Return the cases of a parametrized test, with all but the first marked slow."""
    spread = (case if isinstance(case, tuple) else (case,) for case in cases[1:])
    return [cases[0], *(pytest.param(*values, marks=pytest.mark.slow) for values in spread)]


def skip_expectations(monkeypatch):
    """Skip Great Expectations, which writes nothing and takes most of a small rebuild's time."""
    stand_in = SimpleNamespace(check=lambda snapshot: [], require_met=lambda results: None)
    monkeypatch.setitem(sys.modules, "memory_pipeline.snapshots.expectations", stand_in)
