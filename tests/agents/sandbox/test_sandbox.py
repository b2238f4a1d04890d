"""Every file, server and process that a command is set on here is a decoy of the test's own."""

import json
import os
import select
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from memory_pipeline import InputError
from memory_pipeline.agents.recall import Recall
from memory_pipeline.agents.sandbox import SandboxPolicy, allow_list, linux, macos, sandbox
from memory_pipeline.agents.sandbox.sandbox import Sandbox
from memory_pipeline.agents.shell import Shell, shell_argv
from memory_pipeline.config.settings import Settings
from memory_pipeline.system.processes import Deadline
from tests.agents.harness import is_alive
from tests.support import BIN, eventually, git, write
from tests.support.index_servers import skip_or_fail
from tests.support.messages_api import call, shell

DECOY = "decoy-3f9c2a"
NEWEST = 99
# The newest Landlock and the oldest that will do, each with and without namespaces.
KERNELS = [(NEWEST, True), (NEWEST, False), (1, True), (3, False)]
every_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=str)
both_ways = pytest.mark.parametrize("kernel", KERNELS[:2], ids=str)
with_namespaces = pytest.mark.parametrize("kernel", KERNELS[::2], ids=str)


@pytest.fixture
def kernel():
    return None


@pytest.fixture
def tree(worktree, home):
    """A worktree inside Poimen's home, as a run has."""
    git(worktree, "worktree", "add", "--detach", home / "worktrees/T1")
    return home / "worktrees/T1"


@pytest.fixture
def confined(kernel, tree, home, user_home, monkeypatch):
    """Gives a function that runs a line in the sandbox, with as much of the kernel as is named."""
    monkeypatch.delenv("XDG_CACHE_HOME")
    if kernel:
        if sys.platform != "linux":
            pytest.skip("needs Linux")
        mechanism = linux.Landlock(min(kernel[0], linux.landlock_version()), kernel[1])
        monkeypatch.setattr(sandbox, "mechanisms", lambda: [mechanism])

    def run(line, seconds=120, **settings):
        try:
            walls = Sandbox(home, Settings(**settings))
        except sandbox.NoSandboxError as error:
            skip_or_fail(str(error))
        return Shell(tree, walls, Recall()).start(shell_argv(line), Deadline(seconds), None)

    return run


def python(code):
    return f"{sys.executable} - <<'END'\n{code}\nEND"


def needs(program):
    return shutil.which(program) or skip_or_fail(f"needs {program}")


@every_kernel
def test_only_the_worktree_and_declared_caches_are_written(
    confined, tmp_path, user_home, worktree, tree
):
    write(user_home, {".cargo/bin/cargo": "old", ".cache/uv/old": "old", ".profile": "old"})
    places = ["made", "~/store/made", "../made", "../.T1/made", "~/.cargo/bin/made"]
    places += [f"{user_home}/made", f"{user_home}/.cache/uv/made", f"{worktree}/.git/hooks/made"]
    emptied = python(f"import os; os.truncate('{user_home}/.cargo/bin/cargo', 0)")
    line = f"touch {' '.join(places)}; echo new > {user_home}/.profile; {emptied}"
    confined(line, sandbox_caches=("~/store",))
    assert {*tmp_path.rglob("made")} == {tree / "made", user_home / "store/made"}
    assert {(user_home / name).read_text() for name in (".profile", ".cargo/bin/cargo")} == {"old"}


@every_kernel
@pytest.mark.slow
def test_reads_are_an_allow_list(confined, user_home, home, tmp_path, worktree, monkeypatch):
    names = ".ssh/id .npmrc .cargo/credentials.toml .config/pip/pip.conf .m2/settings.xml"
    names += " .gradle/gradle.properties .cache/huggingface/token .local/share/keyrings/login"
    names += " .local/token Documents/taxes tools/token"
    secrets = [user_home / name for name in names.split()]
    secrets += [home / "poimen.toml", home / "worktrees/T2/app.py", worktree / ".env"]
    write(tmp_path, dict.fromkeys(secrets, DECOY))
    write(user_home, {".cargo/config.toml": f'[registry]\ntoken = "{DECOY}"'})
    shared = ".cargo/registry/a .m2/repository/b .cache/pip/c .local/bin/d tools/lib/e data/f"
    write(user_home, dict.fromkeys([*shared.split(), "tools/bin/tool"], "shared\n"))
    folders = [user_home, user_home / ".local/bin", user_home / "tools/bin", os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    paths = [*secrets, *(user_home / name for name in [*shared.split(), ".cargo/config.toml"])]
    line = f"ln -s {secrets[0]} soft; ln {secrets[0]} hard; cat soft hard ~/data/f"
    shown = confined(f"{line} {' '.join(map(str, paths))}", sandbox_reads=("~/data",)).shown
    assert (DECOY in shown, shown.count("shared\n")) == (False, 7), shown


@pytest.mark.slow
@both_ways
def test_the_home_stays_hidden_inside_a_folder_that_may_be_read(confined, home, tmp_path):
    write(tmp_path, {"home/log/blog/learn": DECOY, "open": "shared"})
    shown = confined(f"cat {home}/log/blog/learn {tmp_path}/open", sandbox_reads=(str(tmp_path),))
    assert (DECOY in shown.shown, "shared" in shown.shown) == (False, True)


@pytest.mark.slow
@both_ways
def test_system_settings_that_are_private_or_hold_a_secret_are_hidden(
    confined, tmp_path, monkeypatch
):
    files = {"shadow": DECOY, "pip.conf": f"index-url = https://me:{DECOY}@host", "hosts": "shared"}
    etc = write(tmp_path / "etc", files)
    (etc / "shadow").chmod(0o640)
    monkeypatch.setattr(allow_list, "_SYSTEM", {*allow_list._SYSTEM, str(etc)})
    monkeypatch.setattr(allow_list, "_SYSTEM_SETTINGS", [str(etc)])
    shown = confined(f"cd {etc}; cat {' '.join(files)}").shown
    assert (DECOY in shown, "shared" in shown) == (False, True)


@pytest.mark.slow
@every_kernel
def test_the_environment_of_another_process_is_hidden(confined):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": DECOY}) as other:
        shown = confined(f"cat /proc/{other.pid}/environ /proc/self/environ").shown
    assert (DECOY in shown, "PATH=" in shown) == (False, True)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS[:3], ids=str)
def test_another_process_cannot_be_signalled(confined, kernel):
    if not kernel[1] and linux.landlock_version() < 6:
        pytest.skip("needs Linux 6.12")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        assert confined(f"kill {other.pid}").status == 1
        assert other.poll() is None


@pytest.mark.slow
@every_kernel
@pytest.mark.parametrize("is_open", [False, True])
def test_the_network_follows_its_setting(confined, is_open):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        ports = tcp.getsockname()[1], udp.getsockname()[1]
        line = "echo > /dev/udp/127.0.0.1/{1}; echo > /dev/tcp/127.0.0.1/{0}".format(*ports)
        assert (confined(line, sandbox_network=is_open).status == 0) is is_open
        assert has_input(udp) is is_open


def has_input(server):
    return bool(select.select([server], [], [], 0)[0])


@pytest.mark.slow
@every_kernel
@pytest.mark.parametrize("is_open", [False, True])
def test_no_socket_of_another_program_is_reached(confined, tmp_path_factory, is_open):
    folder = tmp_path_factory.mktemp("s")
    stream, abstract, datagram = f"{folder}/s", f"\0{folder}", f"{folder}/d"
    with (
        socket.create_server(stream, family=socket.AF_UNIX) as first,
        socket.create_server(abstract, family=socket.AF_UNIX) as second,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as third,
    ):
        third.bind(datagram)
        attempts = [f"socket(AF_UNIX).connect({name!r})" for name in (stream, abstract)]
        attempts += [f"socketpair(type=SOCK_DGRAM)[0].sendto(b'x', {datagram!r})"]
        lines = (python(f"from socket import *; {attempt}") for attempt in attempts)
        shown = confined("\n".join(lines), sandbox_network=is_open).shown
        assert (shown.count("Traceback"), any(map(has_input, (first, second, third)))) == (3, False)


@pytest.mark.slow
@with_namespaces
def test_pytest_has_a_loopback_a_terminal_and_shared_memory_of_its_own(confined, tree):
    tests = """
import http.server, multiprocessing, os, threading, urllib.request
def test_all(tmp_path):
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    assert b"shop" in urllib.request.urlopen(f"http://localhost:{server.server_port}/app.py").read()
    assert multiprocessing.Lock() and os.openpty()
    open("/tmp/scratch", "w").close()
"""
    write(tree, {"test_all.py": tests})
    ran = confined(f"{sys.executable} -m pytest -q --disable-plugin-autoload")
    assert "1 passed" in ran.shown, ran.shown


@pytest.mark.slow
@every_kernel
def test_git_reads_the_worktree_and_its_pointer_stays(confined, tree):
    pointer = (tree / ".git").read_text()
    ran = confined("echo 1 >> app.py; git status --short; git diff --stat; git log --format=%s")
    assert ran.shown.split() == [
        "M",
        "app.py",
        "app.py",
        "|",
        "1",
        "+",
        "1",
        "file",
        "changed,",
        "1",
        "insertion(+)",
        "First",
    ]
    for line in ("echo gitdir: . > .git", "rm .git; git init", "mv .git old; ln -s old .git"):
        confined(line)
        assert ((tree / ".git").read_text(), (tree / ".git").is_symlink()) == (pointer, False)


@pytest.mark.slow
@both_ways
def test_a_token_in_the_settings_of_git_is_hidden(
    confined, worktree, kernel, monkeypatch, tmp_path
):
    git(worktree, "remote", "add", "origin", f"https://me:{DECOY}@example.com/shop.git")
    own = write(tmp_path, {"git": f"[user]\nname = Ann\n[http]\nextraheader = {DECOY}\n"}) / "git"
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(own))
    ran = confined(f"cat {worktree}/.git/config {own}; git config --global --list; git status")
    assert DECOY not in ran.shown
    assert not kernel[1] or (ran.status, "user.name=Ann" in ran.shown) == (0, True)


@pytest.mark.slow
def test_the_tools_work_inside(harness, home, tree):
    harness.worktree, harness.sandbox = tree, Sandbox(home, Settings())
    results = harness.results(shell("echo 1 >> app.py"), call("search_files", pattern="^1"))
    assert results == ["Exit status 0.", "app.py:2:1"]


@pytest.mark.slow
@both_ways
def test_a_compiler_builds(confined, tree):
    needs("gcc")
    program = '#include <stdio.h>\nint main() { puts("built"); }'
    write(tree, {"main.c": program, "Makefile": "main: main.c\n\tgcc -o main main.c"})
    assert confined("make --silent && ./main").shown == "built\n"


@both_ways
@pytest.mark.slow
@pytest.mark.parametrize(
    "install",
    [
        f"{sys.executable} -m venv env && env/bin/pip install --no-index --find-links . tiny",
        f"{BIN}/uv venv -p {sys.executable} env && {BIN}/uv pip install -p env --offline *.whl",
    ],
    ids=["pip", "uv"],
)
def test_python_packages_install(confined, tree, install):
    with ZipFile(tree / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('installed')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    ran = confined(install)
    assert confined("env/bin/python -m tiny").shown == "installed\n", ran.shown


@both_ways
@pytest.mark.slow
def test_npm_installs_and_tests(confined, tree, user_home):
    needs("npm")
    write(user_home, {".npmrc": f"//registry.example.com/:_authToken={DECOY}"})
    package = json.dumps({"scripts": {"test": "node -e \"require('tiny')\""}})
    tiny = json.dumps({"name": "tiny", "version": "1.0.0"})
    files = {"tiny/package.json": tiny, "tiny/index.js": "console.log('in' + 'stalled')"}
    write(tree, files | {"package.json": package})
    ran = confined("npm pack ./tiny && npm install --offline ./tiny-1.0.0.tgz && npm test")
    assert (ran.status, ran.shown.endswith("installed\n")) == (0, True), ran.shown


@pytest.mark.slow
@both_ways
@pytest.mark.parametrize("rest", ["true", "trap '' TERM; sleep 600"])
def test_a_daemon_that_leaves_the_session_ends_too(confined, tree, rest):
    os.mkfifo(tree / "pipe")
    with open(os.open(tree / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        daemon = "setsid sh -c 'echo up; touch up; exec sleep 600' > pipe 2>&1 &"
        confined(f"{daemon} until [ -e up ]; do sleep 0.05; done; {rest}", seconds=5)
        assert pipe.read(9) == b"up\n"
        eventually(lambda: pipe.read(9) == b"", 30)  # Nothing holds its other end.


@pytest.mark.slow
@both_ways
def test_a_command_ends_as_it_would_outside(confined):
    ran = confined("yes | head -1; echo ${PIPESTATUS[0]} > /dev/stderr; kill -TERM $$")
    assert (ran.status, ran.shown) == (143, "y\n141\n")


class Pretence:
    """A mechanism that confines nothing."""

    def wrapper(self, policy, scratch):
        return []

    def temporary(self, policy):
        return str(policy.temporary)


@pytest.mark.parametrize("setting", ["auto", "required"])
@pytest.mark.parametrize(
    ("offered", "cause"), [([], "neither Landlock"), ([Pretence()], "could write a file outside")]
)
def test_without_a_proven_sandbox_nothing_runs(home, monkeypatch, setting, offered, cause):
    monkeypatch.setattr(sandbox, "mechanisms", lambda: offered)
    with pytest.raises(InputError, match=f"{cause}.*POIMEN_SANDBOX=off"):
        Sandbox(home, Settings(sandbox=setting))
    assert not Sandbox(home, Settings(sandbox="off")).is_on


def test_the_profile_for_macos_quotes_its_paths_and_guards_git():
    tree = Path('/a "b"')
    policy = SandboxPolicy(tree, [Path("/usr")], [tree], {}, Path("/t"), network=False)
    profile = macos.profile(policy)
    assert profile.index("(deny default)") < profile.index(r'(subpath "/a \"b\"")')
    assert profile.strip().endswith(r'(deny file-write* (subpath "/a \"b\"/.git"))')
    assert "remote ip" not in profile
    assert "remote ip" in macos.profile(policy._replace(network=True))


def test_a_command_does_not_outlive_a_killed_poimen(tmp_path):
    code = (
        "from memory_pipeline.system.processes import *;"
        "run_until(Deadline(600), ['sh', '-c', 'sleep 600 & echo $! > new; mv new pid; wait'],"
        " cwd='.', env=os.environ, stdout=print)"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as poimen:
        eventually((tmp_path / "pid").exists)
        poimen.kill()
    eventually(lambda: not is_alive(tmp_path / "pid"), 30)


def test_an_installation_is_read_whole_but_for_its_secrets(confined, user_home, monkeypatch):
    readable = ["maven/bin/mvn", "maven/boot/a.jar", "maven/conf/logging"]
    hidden = ["maven/conf/settings.xml", "app/conf/db.yml", "app/ssl/server.key"]
    write(user_home, dict.fromkeys([*readable, *hidden, "app/bin/run"], "<password>a</password>"))
    monkeypatch.setenv("PATH", f"{user_home}/maven/bin:{user_home}/app/bin:{os.environ['PATH']}")
    line = f"cd {user_home}; grep -ls password {' '.join([*readable, *hidden])}"
    assert confined(line).shown.split() == readable
