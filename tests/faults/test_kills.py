"""Kill real writer processes. A subprocess forks them, away from pytest's threads."""

import json

import pytest

from tests.support import ROOT, run


@pytest.mark.slow
def test_eight_writers_lose_nothing_when_they_are_killed_again_and_again():
    done = run("python", "-m", "benchmarks.kills", "--kills=25", "--seed=1", cwd=ROOT)
    result = json.loads(done.stdout)
    assert (result["lost"], result["halves"], result["problems"]) == (0, 0, [])
    assert result["acknowledged"]
    assert result["torn"] + result["unacknowledged"], "No kill landed in a write."
