"""Input that never ends, and patterns that would not, by each way in."""

import resource
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from memory_pipeline import InputError
from memory_pipeline.integrations.settings_file import SettingsFile
from memory_pipeline.memory.lessons.signature_rules import parse_rules
from memory_pipeline.prompts.request import ToolDefinition, argument_error
from memory_pipeline.system.bounded_regex import BoundedPattern
from tests.support import every_file, mem, run, write
from tests.support.shop import Shop

RUNAWAY, ALMOST = r"(a|aa)+$", "a" * 80 + "!"


def fed_without_end(*arguments, status=2):
    def spare_the_machine():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as feeder:
        options = {"stdin": feeder.stdout, "timeout": 120, "preexec_fn": spare_the_machine}
        return run("mem", *arguments, status=status, **options).stderr


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("add -", "16 MiB"),
        pytest.param("query -", "16 MiB", marks=pytest.mark.slow),
        pytest.param("purge --yes --matching -", "1 MiB", marks=pytest.mark.slow),
        pytest.param("purge --yes --matching /dev/zero", "1 MiB", marks=pytest.mark.slow),
        ("import /dev/zero", "device"),
        ("rules /dev/stdin", "4 MB"),
        *(
            pytest.param(line, "256 MiB", marks=pytest.mark.slow)
            for line in (
                *("sig", "lookup --file /dev/zero", "teach --fix x", "context --file /dev/stdin"),
                "capture --cmd make --exit 1 --output-file -",
            )
        ),
    ],
)
def test_endless_input_is_refused_and_nothing_is_stored(home, line, complaint):
    assert complaint in fed_without_end(*line.split())
    assert not every_file(home / "log")


@pytest.mark.slow
def test_mcp_refuses_a_line_that_never_ends():
    with open("/dev/zero", "rb") as zeros:
        assert "256 MiB" in run("mem", "mcp", stdin=zeros, status=2, timeout=120).stderr


@pytest.mark.slow
def test_a_hook_gives_up_on_an_endless_event(home):
    mem("teach", "--fix", "Install it.", input=b"frob: command not found")
    fed_without_end("hook", status=0)
    assert "256 MiB" in (home / "hook.log").read_text()


@pytest.mark.slow
def test_a_rule_that_runs_away_on_an_empty_line_is_refused():
    with pytest.raises(InputError, match="too long"):
        parse_rules({"shop": {"noise": ["(?:a?|b?){60}(?!)"]}}, "rules.toml")


def test_a_gitignore_of_many_stars_is_obeyed(memory, notes):
    files = {
        ".gitignore": "*a" * 20 + "*b.md",
        "a" * 200 + ".md": "Kept.",
        "a" * 200 + "b.md": "No.",
    }
    assert [chunk.text for chunk in memory.learn(write(notes, files), dry_run=True).chunks] == [
        "Kept."
    ]


@pytest.mark.slow
def test_the_pattern_of_a_tools_argument_is_checked_in_bounded_time():
    tool = ToolDefinition("t", "", {"type": "object", "properties": {"x": {"pattern": RUNAWAY}}})
    assert (argument_error(tool, {"x": "a"}), argument_error(tool, {"x": 1})) == (None, None)
    assert "does not match" in argument_error(tool, {"x": "b"})
    with pytest.raises(InputError, match="too long"):
        argument_error(tool, {"x": ALMOST})


@pytest.fixture
def shop(tmp_path, home):
    criteria = [{"id": "none", "pattern": RUNAWAY, "absent": True, "files": "*.txt"}]
    shop = Shop(tmp_path, home, {"app.txt": ALMOST}).without_reviewers()
    return shop.define(verify=[{"rubric": {"criteria": criteria}}])


@pytest.mark.slow
def test_a_rubric_whose_pattern_runs_away_passes_nothing_and_says_why(shop):
    assert shop.run().status == "failed"
    [[result]] = (event.results for event in shop.events("Verified"))
    assert (result.passed, RUNAWAY in result.summary, shop.verdicts()) == (False, True, ["reject"])


@pytest.mark.slow
def test_a_run_can_be_cancelled_during_a_search(shop, monkeypatch):
    is_searching, search = threading.Event(), BoundedPattern.search
    monkeypatch.setattr(BoundedPattern, "search", lambda *args: is_searching.set() or search(*args))

    def cancel():
        assert is_searching.wait(120)
        return shop.poimen("cancel", shop.latest().name, "--project", "shop")

    with ThreadPoolExecutor() as pool:
        cancelling = pool.submit(cancel)
        assert (shop.run().status, cancelling.result()["status"]) == ("cancelled", "cancelled")


def test_an_agents_settings_that_lead_to_a_device_are_refused(tmp_path):
    (link := tmp_path / "settings.json").symlink_to("/dev/null")
    with pytest.raises(InputError, match="not a regular file"):
        SettingsFile(link)
