"""One Node renders document after document, as POML's own command would."""

import json
import multiprocessing
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from uuid import uuid4

import poml.cli
import psutil
import pytest

from memory_pipeline import InputError
from memory_pipeline.prompts import renderer
from memory_pipeline.prompts.node_process import NODE_RENDERER, NodeRenderer
from memory_pipeline.prompts.registry import PromptRegistry
from memory_pipeline.prompts.renderer import PromptFile
from tests.support import BIN, ROOT, eventually, write

FILES = "process.getBuiltinModule('fs')"
PID = "{{ process.pid }}"


def rendered(body, files=None, **variables):
    files = {"a.poml": f"<poml><human-msg>{body}</human-msg></poml>"} | (files or {})
    sources = {name: PromptFile(name, text.encode()) for name, text in files.items()}
    return renderer.render("a.poml", sources, variables).messages[0]["content"][0]["text"]


def endless(note):
    """Writes Node's process id to a file, and then never ends."""
    return f"{{{{ {FILES}.writeFileSync('{note}', '' + process.pid), eval('for (;;);') }}}}"


def noted(note):
    return int(eventually(lambda: note.exists() and note.read_text()))


def has_ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
@pytest.mark.parametrize("role", ["planner", "implementer", "judge"])
def test_the_output_is_that_of_pomls_own_command(role, tmp_path):
    registry, document = PromptRegistry(), ROOT / f"poml/{role}.poml"
    context = tmp_path / "context.json"
    context.write_text(json.dumps(registry.context(role, registry.samples(role))))
    arguments = ["--file", str(document), "--context-file", str(context)]
    own = poml.cli.run(*arguments, capture_output=True, check=True)
    assert NODE_RENDERER.render(document, context, 120) == (True, own.stdout, own.stderr)


def test_one_node_outlasts_mistakes_and_each_has_its_own_cause():
    pid = rendered(PID)
    for body, cause in [
        ("\n{{ one }}", "a.poml:2: There is no variable 'one'"),
        ("<include src='gone.poml'/>", "ENOENT.*gone.poml"),
        ("<document src='gone.txt'/>", "ENOENT.*gone.txt"),
        ("<tsak>Go.</tsak>", "tsak not found"),
        ("{{ console.log('Hello') }} there", "An expression printed something"),
    ]:
        with pytest.raises(InputError, match=cause):
            rendered(body)
        assert rendered(PID) == pid


def test_no_variable_and_no_file_is_left_for_the_next_render():
    body = "<let name='own' value='1'/>{{ given }}-<include src='b.poml'/>"
    for word in ("one", "two"):
        assert rendered(body, {"b.poml": word}, given=word) == f"{word}-{word}"
    for left in ("{{ given }}", "{{ own }}", "<include src='b.poml'/>"):
        with pytest.raises(InputError):
            rendered(left)


def test_a_file_is_read_anew_even_if_its_time_is_the_same(tmp_path):
    for word in ("one", "two"):
        os.utime(write(tmp_path, {"b.txt": word}) / "b.txt", (1, 1))
        assert rendered(f"<document src='{tmp_path}/b.txt'/>") == word


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "trace"),
    [
        ("left = 1", "globalThis.left"),
        ("Array.prototype.left = 1", "[].left"),
        ("process.env.LEFT = 1", "process.env.LEFT"),
        ("setTimeout(eval, 60000, 'left = 1')", "globalThis.left"),
    ],
)
def test_a_node_that_a_document_has_changed_is_not_used_again(change, trace):
    pid = rendered(f"{{{{ {change}, process.pid }}}}")
    assert has_ended(pid)
    assert rendered(f"{{{{ typeof {trace} }}}}") == "undefined"


@pytest.mark.slow
def test_a_document_sees_the_present_folder_and_path(notes, monkeypatch):
    rendered(PID)
    monkeypatch.chdir(notes)
    assert Path(rendered("{{ process.cwd() }}")) == notes.resolve()
    monkeypatch.setenv("PATH", "/elsewhere")
    assert rendered("{{ process.env.PATH }}") == "/elsewhere"


def echo(_):
    word = uuid4().hex
    pid, answer = rendered(PID + " {{ word }}", word=word).split()
    assert answer == word
    return pid


@pytest.mark.slow
def test_threads_share_one_node_and_each_gets_its_own_answer():
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(echo, range(32)))) == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_fork_in_the_middle_of_a_render_has_its_own_node_and_leaves_its_parents(tmp_path):
    note, go = tmp_path / "pid", tmp_path / "go"
    begin, wait = (
        f"{FILES}.writeFileSync('{note}', '' + process.pid)",
        f"{FILES}.existsSync('{go}')",
    )
    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(
            rendered, f'{{{{ {begin}, eval("while (!{wait});"), process.pid }}}}'
        )
        ours = noted(note)
        try:
            with multiprocessing.get_context("fork").Pool(1) as forked:
                theirs = forked.apply_async(echo, [0]).get(60)
        finally:
            go.touch()
    assert int(theirs) != ours == int(waiting.result())
    eventually(lambda: has_ended(theirs))
    assert int(rendered(PID)) == ours


@pytest.mark.slow
def test_an_endless_document_is_ended_at_the_deadline(tmp_path, monkeypatch):
    pid = rendered(PID)
    with monkeypatch.context() as patch:
        patch.setattr(renderer, "_TIMEOUT_SECONDS", 0.5)
        with pytest.raises(InputError, match=r"a\.poml took over 0\.5 s"):
            rendered(endless(tmp_path / "pid"))
    assert has_ended(pid)
    assert rendered("Next.") == "Next."


@pytest.mark.slow
def test_a_node_that_has_died_is_replaced():
    os.kill(int(pid := rendered(PID)), signal.SIGKILL)
    assert rendered(PID) != pid
    with pytest.raises(InputError, match=r"a\.poml: POML failed"):
        rendered("{{ process.kill(process.pid, 'SIGKILL') }}")
    assert rendered("Next.") == "Next."


@pytest.mark.slow
def test_an_idle_node_ends_and_another_takes_the_next_render(tmp_path):
    write(tmp_path, {"a.poml": f"<poml>{PID}</poml>", "context.json": "{}"})
    node_renderer = NodeRenderer(idle_seconds=0.1)

    def pid():
        output = node_renderer.render(tmp_path / "a.poml", tmp_path / "context.json", 120)
        return json.loads(output.stdout)["messages"][0]["content"]

    first = pid()
    eventually(lambda: has_ended(first))
    assert pid() != first
    node_renderer.close()


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_busy_node_ends_with_its_parent(tmp_path, home, ending):
    write(home, {"prompts/plan.poml": f"<poml>{endless(tmp_path / 'pid')}</poml>"})
    command = [BIN / "poimen", "prompt", "render", "plan"]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}) as parent:
        try:
            pid = noted(tmp_path / "pid")
        finally:
            parent.send_signal(ending)
    eventually(lambda: has_ended(pid), seconds=30)
