"""Poimen works when installed outside the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.support import BIN, ROOT, git, repository, run, write


def call(*command):
    subprocess.run(command, check=True, capture_output=True)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["wheel", "git"])
def test_the_quickstart_runs_from_an_installed_copy(tmp_path, how):
    source, venv = tmp_path / "source", tmp_path / "venv"
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).is_file():
            write(source, {name: (ROOT / name).read_bytes()})
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    packages = next(venv.glob("lib/*/site-packages"))
    # The dependencies are borrowed from this environment, but not its editable Poimen.
    write(packages, {"borrowed.pth": sysconfig.get_path("purelib")})
    if how == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source)
        requirement = next(tmp_path.glob("*.whl"))
    else:
        requirement = f"git+{repository(source, {}).as_uri()}"
    options = ["--no-deps", "--no-build-isolation", "--no-cache", "--python", venv / "bin/python"]
    call(BIN / "uv", "pip", "install", *options, requirement)
    shutil.rmtree(source)
    assert [path.name for path in packages.iterdir() if path.is_dir() and "." not in path.name] == [
        "memory_pipeline"
    ]

    write(
        tmp_path,
        {"tasks.py": "raise SystemExit('the wrong tasks')", "mine/a.md": "# Tea\n\nAt four."},
    )
    folder, expected = (
        ([], "address-already-in-use.md") if how == "wheel" else (["mine"], "mine/a.md")
    )
    done = run(venv / "bin/poimen", "quickstart", *folder, "--json")
    report = json.loads(done.stdout)
    assert report["learn"]["files"] == (12 if how == "wheel" else 1)
    assert report["results"][0]["source"].endswith(expected)
    assert (report["rebuild"]["swapped"], report["rebuild"]["parity"]["ok"]) == (True, True)
    assert (report["recalled"]["match"], report["recalled"]["project"]) == ("exact", "shop")
    assert "Corrected: PYTHONPATH=src pytest" in report["held"]
    assert '"rb"' in report["recalled"]["fix"]
    assert "Try next" in done.stderr
    assert expected in run(venv / "bin/mem", "query", report["query"]).stdout
    assert json.loads(run(venv / "bin/poimen", "prompt", "render", "judge", "--json").stdout)[
        "tools"
    ]
