import json

import pytest

from memory_pipeline.prompts.lint import Linter, check_prompts
from memory_pipeline.prompts.registry import PromptRegistry
from tests.support import ROOT, run, write


def problems_of(home, part):
    registry = PromptRegistry(write(home, {"parts/change.poml": f"<poml>\n{part}\n</poml>"}))
    scope = registry.context("judge", registry.samples("judge"))
    linter = Linter(registry.files)
    linter.lint("judge.poml", scope)
    return linter.problems


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (
            '<tool-definition name="x">{}</tool-definition>',
            "drops <tool-definition> in an included",
        ),
        ('<runtime max-tokens="9"/>', "drops <runtime>"),
        ("<output-schema>{}</output-schema>", "drops <output-schema>"),
        ("<p>a &amp; b</p>", "Write #amp;"),
        ("<p>a &lt; b</p>", "Write #lt;"),
        ('<p for="item in lessons">{{ item.txet }}</p>', "Did you mean 'text'"),
        ('<p if="lessons">Some.</p>', "Write lessons.length"),
        ('<p if="[]">Some.</p>', "counts as true"),
        ('<p if="{{ !parameters }}">None.</p>', "Object.keys(parameters).length"),
        ('<p whitspace="pre">a</p>', "Did you mean 'whitespace'"),
        ('<p if="!diff">{{ logs }}</p>', "no variable 'logs'"),
        ("<p>{{ diff +\n diff }}</p>", "several lines"),
        ("<p>{{ lessons[0].txet }}</p>", "lessons[0] has no 'txet'"),
        ('<p for="l in lessons.slice(0, 3)">{{ l.txet }}</p>', "l has no 'txet'"),
        ("<p>{{ attempt == 3 ? feedbak : goal }}</p>", "no variable 'feedbak'"),
        ("<p>{{ attempt / 2 + `${feedbak}` }}</p>", "no variable 'feedbak'"),
        ("<p>{{ notes.map(n => n.text).join(gaol) }}</p>", "no variable 'gaol'"),
        ('<p if="diff && (plan || !notes)">Some.</p>', "Write notes.length"),
        ('<let name="first" value="notes[0]"/><p>{{ first?.txet }}</p>', "first has no 'txet'"),
        ('<include src="step.poml" iff="plan"/>', "Did you mean 'if'"),
        ('<p if="attempt == 3">{{ fence.open + feedbak }}</p>', "no variable 'feedbak'"),
        ("<p>{{ diff.split('\\n').length }}</p>", "cannot see the line breaks"),
        ('<p syntax="text" if="attempt < 3 && notes.length">a</p>', "cannot hold `<`"),
        ("<p>a</b>", "</b> closes the <p>"),
        ('<include src="gone.poml"/>', "no gone.poml"),
        ('<include src="change.poml"/>', "includes itself"),
    ],
)
def test_a_silent_mistake_is_found_with_its_line(home, part, cause):
    [problem] = problems_of(home, part)
    assert problem.startswith(f"{home}/parts/change.poml:2: ")
    assert cause in problem


@pytest.mark.slow
@pytest.mark.parametrize("part", ["<p>a", "</p>", "<p if=>a</p>", "<p>{{ 1 + }}</p>", "<p>a < b"])
def test_a_syntax_error_is_reported_with_its_file(home, part):
    registry = PromptRegistry(write(home, {"parts/step.poml": f"<poml>\n{part}\n</poml>"}))
    problems = check_prompts(registry, lambda _: [])
    assert problems
    assert all(problem.startswith(f"{home}/parts/step.poml:") for problem in problems), problems


def test_what_is_right_is_left_alone(home):
    part = """<!-- &amp; {{ no }} <p if="a<b"> --><let name="n" value="{{ lessons.length }}"/>
    <p if="n && diff" white-space="pre">{{ diff.toLowerCase().length }} #amp; {{ Math.abs(n) }}</p>
    <hint captionEnding="colon">a</hint>
    <list listStyle="decimal"><item for="x in notes">{{ loop.index }} {{ x.text }}</item></list>
    <p>{{ notes.map(note => note.text).join('a.b') }}</p>
    <p if="typeof team == 'string'">{{ /a.b/.test(goal) + JSON.stringify({k: 'x.trim()'}) }}</p>"""
    assert problems_of(home, part) == []


def test_the_packaged_prompts_pass():
    assert json.loads(run("poimen", "prompt", "check", "--json").stdout)["ok"]


@pytest.mark.slow
def test_the_command_holds_overrides_to_the_tools_and_finds_unused_files(home):
    tools = json.loads((ROOT / "poml/tools.json").read_text())
    tools["edit_file"]["schema"]["properties"]["line"] = {"type": "integer"}
    tools["run_command"]["schema"]["required"] = []
    files = {
        "tools.json": json.dumps(tools),
        "jugde.poml": "<poml/>",
        "tool.json": "{}",
        "plan.poml": "<poml><human-msg>Plan.</human-msg></poml>",
        "custom.poml": '<poml><tool-response id="a" name="b">c</tool-response></poml>',
    }
    write(home / "prompts", files)
    output = run("poimen", "prompt", "check", status=1).stdout
    for cause in [
        "edit_file takes no 'line'",
        "run_command needs 'command'",
        "jugde.poml: No role uses this file. Did you mean 'judge.poml'?",
        "tool.json: No role uses this file.",
        "plan.poml: The agent is never shown its `goal`",
        "plan.poml: There is no tool 'report'",
        "custom.poml: The tool response 'a' has no request",
    ]:
        assert cause in output
