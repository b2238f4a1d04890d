from pathlib import Path

import pytest

from memory_pipeline import InputError, Memory
from tests.support import every_file, run, write
from tests.support.failure_outputs import SAMPLES, missing


@pytest.fixture
def out(tmp_path):
    return tmp_path / "skills"


def names(paths):
    return [Path(path).parent.name for path in paths]


@pytest.mark.slow
def test_every_skill_passes_the_reference_validator(memory, out):
    memory.teach(missing("yaml"), fix="pip install pyyaml\n```\n---\nname: other")
    memory.teach('error: --- "a": [b] {c} \\ é \u2028 ---- no such key', fix="x", tool="g++")
    memory.teach("error: no such 构建", fix="x", tool="构建" * 25)
    for number in range(60):
        memory.teach(SAMPLES["npm"].text(detail=f"job{number}"), fix=f"Add job{number}.")
    memory.add("Deploy on Tuesdays.", level="L2", tags=["Release: --- day"])
    memory.add("Only a note.")
    written = memory.materialize(out).written
    assert names(written) == [
        *("shop-fixes", "shop-gpp-fixes", "shop-npm-fixes", "shop-npm-fixes-2"),
        *("shop-python-fixes", "shop-release-day"),
    ]
    for path in map(Path, written):
        run("agentskills", "validate", path.parent)
        assert len(path.read_text().splitlines()) < 500
    text = b"".join(every_file(out).values()).decode()
    assert all(f"Add job{number}." in text for number in range(60))
    assert ("Tuesdays" in text, "Only a note" in text) == (True, False)


@pytest.mark.slow
def test_output_is_deterministic_and_a_withdrawn_lesson_goes(memory, out, tmp_path):
    yaml = memory.teach(missing("yaml"), fix="pip install pyyaml")
    memory.teach(missing("cv2"), fix="pip install opencv-python")
    curl = memory.teach(SAMPLES["curl"].text(), fix="Log in.")
    memory.materialize(out)
    memory.rebuild()
    memory.materialize(tmp_path / "again")
    assert sorted(every_file(out).values()) == sorted(every_file(tmp_path / "again").values())
    assert memory.materialize(out).written == []
    memory.forget(yaml.id)
    memory.forget(curl.id)
    done = memory.materialize(out)
    assert (names(done.written), names(done.removed)) == (
        ["shop-python-fixes"],
        ["shop-curl-fixes"],
    )
    [text] = every_file(out).values()
    assert (b"pyyaml" in text, b"opencv" in text) == (False, True)


def test_files_that_we_did_not_write_are_left_alone(memory, home, out):
    Memory(home, "blog").teach(missing("toml"), fix="pip install toml")
    Memory(home, "blog").materialize(out)
    curl = memory.teach(SAMPLES["curl"].text(), fix="Log in.")
    [edited] = map(Path, memory.materialize(out).written)
    edited.write_text(f"{edited.read_text()}My own remark.\n")
    write(out, {"shop-python-fixes/SKILL.md": "Mine.", "other/SKILL.md": "Also mine."})
    before = every_file(out)
    memory.forget(curl.id)
    memory.teach(missing("yaml"), fix="pip install pyyaml")
    done = memory.materialize(out)
    assert (every_file(out), names(done.skipped)) == (before, ["shop-python-fixes"])
    with pytest.raises(InputError, match="is a file"):
        memory.materialize(edited)
