import re
import time

from playwright.sync_api import expect

from tests.server.console.browser import HOSTILE
from tests.support import repository, write
from tests.support.failure_outputs import missing


def observed(memory, folder, output=missing("yaml"), fix="import json"):  # noqa: B008
    """A failure, a try that does not help, and an edit that does."""
    top = repository(folder / "app", {"app.py": "import yaml\n"})
    memory.capture("python app.py", exit=1, output=output, cwd=top)
    memory.capture("pip install yml", exit=0, cwd=top)
    memory.capture("python app.py", exit=1, output=output, cwd=top)
    write(top, {"app.py": f"{fix}\n"})
    memory.capture("python app.py", exit=0, cwd=top)
    return memory.resolve().lessons[0]


def test_a_pasted_error_shows_its_signature_and_matches(console, memory):
    memory.teach(missing("yaml"), "pip install pyyaml")
    console.open("look-up")
    console.field("What the command printed").fill(missing("yaml", "/elsewhere"))
    console.sees(memory.signature(missing("yaml")).signature, "#results")
    expect(console.rows()).to_have_text([re.compile("pip install pyyaml.*exact", re.S)])
    console.field("What the command printed").fill(missing("toml"))
    expect(console.rows()).to_have_text([re.compile("Only a hint.*family", re.S)])
    console.field("Its fix").fill("pip install toml")
    console.press("Teach this fix")
    console.sees("Dead ends")
    assert [(match.fix, match.author) for match in memory.lookup(missing("toml"))] == [
        ("pip install toml", "dev")
    ]


def test_a_lesson_shows_its_fix_diff_dead_ends_and_outcomes(console, memory, tmp_path):
    observed(memory, tmp_path)
    console.open("lessons")
    console.sees("No advice yet")
    console.field("Kind").select_option("Work")
    console.follow("ModuleNotFoundError")
    console.sees("replace import yaml with import json", ".fix")
    expect(console.page.locator(".diff .added")).to_have_text("+import json")
    expect(console.rows()).to_have_text([re.compile("pip install yml")])
    console.sees(re.compile(r"Worked\s+1 time\s+Failed\s+0 times"), "aside")
    console.sees("agents are not advised of it")


def test_a_lesson_is_corrected_retired_and_restored(console, memory, tmp_path):
    def advice():
        return [(match.fix, bool(match.diff)) for match in memory.lookup(missing("yaml"))]

    def correct(fix, keep=False):
        console.press("Correct")
        console.field("The right fix").fill(fix)
        console.page.get_by_role("checkbox").set_checked(keep)
        console.press("Save")
        console.sees(fix, ".fix")

    console.open(f"lessons/{observed(memory, tmp_path).id}")
    correct("Use json.", keep=True)
    assert advice() == [("Use json.", True)]
    console.sees(re.compile(r"Worked\s+1 time"), "aside")
    correct("Install pyyaml.")
    assert advice() == [("Install pyyaml.", False)]
    console.press("Retire")
    console.sees("retired", ".heading")
    assert advice() == []
    console.press("Restore")
    console.sees("live", ".heading")
    assert advice() == [("Install pyyaml.", False)]
    console.open("lessons")
    expect(console.rows()).to_have_count(1)
    console.field("State").select_option("Withdrawn")
    expect(console.rows()).to_have_text([re.compile("superseded")] * 2)
    assert memory.verify().ok


def test_the_chart_counts_failures_and_the_unfixed_lead_to_teaching(console, memory, monkeypatch):
    def fail(module, days_ago=0):
        with monkeypatch.context() as past:
            past.setattr(time, "time", lambda now=time.time(): now - days_ago * 86400)  # noqa: B008
            memory.capture(f"python {module}.py", exit=1, output=missing(module))
            memory.lookup(missing(module))

    def totals():
        return console.page.locator(".legend b")

    for module, days_ago in (("old", 90), ("yaml", 3), ("yaml", 2), ("toml", 0), ("toml", 0)):
        fail(module, days_ago)
    console.open("failures")
    expect(totals()).to_have_text(["2", "2", "0", "0", "0"])
    memory.teach(missing("yaml"), "pip install pyyaml")
    for _ in range(3):
        fail("yaml")
    memory.capture("pip install pyyaml", exit=0)
    memory.capture("python yaml.py", exit=0)
    console.page.reload()
    expect(totals()).to_have_text(["2", "2", "3", "1", "0"])
    bars = console.page.locator("svg g title").all_text_contents()
    assert [bar.partition(": ")[2] for bar in (bars[-4], bars[-1])] == [
        "1 new, 0 repeated, 0 answered",
        "1 new, 1 repeated, 3 answered",
    ]
    console.follow("A year")
    expect(totals()).to_have_text(["3", "2", "3", "1", "0"])
    unfixed = [re.compile(pattern, re.S) for pattern in ("toml.*2 times", "old.*1 time")]
    expect(console.rows()).to_have_text(unfixed)
    console.follow("toml")
    console.sees("Only a hint")
    expect(console.field("What the command printed")).to_have_value(re.compile("import toml"))


def test_every_failure_without_advice_can_be_reached(console, memory):
    for number in range(30):
        memory.capture("python app.py", exit=1, output=missing(f"lib{'x' * number}"))
    console.open("failures")
    expect(console.rows()).to_have_count(25)
    console.follow("Next")
    expect(console.rows()).to_have_count(5)


def test_the_report_shows_the_brief_and_what_repeats(console, memory):
    for _ in range(2):
        memory.capture("python app.py", exit=1, output=missing("yaml"))
        memory.capture("python app.py", exit=0)
    memory.teach(missing("yaml"), "pip install pyyaml")
    console.open("report")
    expect(console.rows()).to_have_text([re.compile("yaml.*2 conversations", re.S)])
    console.sees("pip install pyyaml", "#results")
    console.follow("Its lesson")
    console.sees("Remedy", ".heading")


def test_markup_in_a_log_a_fix_and_a_diff_is_text(console, memory, tmp_path):
    output = f"ValueError: {HOSTILE}\n"
    for status in (1, 0, 1):
        memory.capture(f"python '{HOSTILE}'", exit=status, output=f"KeyError: {HOSTILE}\n")
    lesson = observed(memory, tmp_path, output, fix=HOSTILE[:150])
    for path in ("failures", "report", "lessons?kind=all", f"lessons/{lesson.id}"):
        console.open(path)
        console.require_harmless()
    console.sees("<script>", ".diff")
    console.open("look-up")
    console.field("What the command printed").fill(output)
    console.sees("exact", "#results")
    console.require_harmless()
