import json

import pytest

from memory_pipeline.prompts.lint import Lint
from memory_pipeline.prompts.registry import PromptRegistry
from tests.support import ROOT, run, write


def problems_of(home, part):
    registry = PromptRegistry(write(home, {"parts/change.poml": f"<poml>\n{part}\n</poml>"}))
    scope = registry.context("judge", registry.samples("judge"))
    return Lint("judge.poml", registry.files, scope).problems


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
        ('<p if="attempt == 3">{{ fence.open + feedbak }}</p>', "no variable 'feedbak'"),
        ("<p>{{ diff.split('\\n').length }}</p>", "cannot see the line breaks"),
        ("<p>a</b>", "</b> closes the <p>"),
        ('<include src="gone.poml"/>', "no gone.poml"),
        ('<include src="change.poml"/>', "includes itself"),
    ],
)
def test_a_silent_mistake_is_found_with_its_line(home, part, cause):
    [problem] = problems_of(home, part)
    assert problem.startswith(f"{home}/parts/change.poml:2: ")
    assert cause in problem


def test_what_is_right_is_left_alone(home):
    part = """<!-- &amp; {{ nothing }} --><let name="n" value="{{ lessons.length }}"/>
    <p if="n && diff" white-space="pre">{{ diff.toLowerCase().length }} #amp; {{ Math.abs(n) }}</p>
    <list listStyle="decimal"><item for="x in notes">{{ loop.index }} {{ x.text }}</item></list>
    <p>{{ notes.map(one => one.text).join('a.b') }}</p>"""
    assert problems_of(home, part) == []


def test_the_packaged_prompts_pass():
    assert json.loads(run("poimen", "prompt", "check", "--json").stdout)["ok"]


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
    said = run("poimen", "prompt", "check", status=1).stdout
    for cause in [
        "edit_file takes no 'line'",
        "run_command needs 'command'",
        "jugde.poml: No role uses this file. Did you mean 'judge.poml'?",
        "tool.json: No role uses this file.",
        "plan.poml: The agent is never shown its `goal`",
        "plan.poml: There is no tool 'report'",
        "custom.poml: The tool response 'a' has no request",
    ]:
        assert cause in said
