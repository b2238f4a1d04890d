import asyncio
import json
import os
import re
import subprocess
import sys

import pytest
from huggingface_hub import constants
from mcp import Client, StdioServerParameters, types

from memory_pipeline import Memory
from memory_pipeline.integrations.mcp.tools import tool_list
from memory_pipeline.integrations.mcp.workspace import find_workspace
from tests.support import BIN, every_file, repository, run, texts
from tests.support.failure_outputs import missing

NOISY = """
import os, sys
from memory_pipeline import Memory
from memory_pipeline.cli.mem import main

def query(*_, **__):
    print("a library's chatter", flush=True)
    os.write(1, b"more chatter\\n")
    return real(*_, **__)

real, Memory.query = Memory.query, query
main()
"""


REVISIONS = pytest.mark.parametrize("mode", ["legacy", "auto"])
NOTE = "In this repository, skip the ledger tests."


def talk(conversation, mode, *options, cwd=None, roots=None):
    """`roots` is a list of URIs, which the conversation may change."""

    async def list_roots(context):
        return types.ListRootsResult(roots=[types.Root(uri=uri) for uri in roots])

    async def session():
        server = StdioServerParameters(
            command=str(BIN / "mem"), args=["mcp", *options], env=dict(os.environ), cwd=cwd
        )
        callback = None if roots is None else list_roots
        async with Client(server, mode=mode, list_roots_callback=callback) as client:

            async def call(name, *, fails=False, **arguments):
                result = await client.call_tool(name, arguments)
                assert result.is_error == fails, result
                return result.content[0].text

            await conversation(client, call)

    asyncio.run(session())


def id_in(text):
    return re.search("[0-9a-f]{16}", text)[0]


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "revision"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
def test_every_tool_works_on_both_revisions(mode, revision):
    async def conversation(client, call):
        assert client.protocol_version == revision
        listed = await client.list_tools()
        assert len(listed.tools) == 7
        assert len(listed.model_dump_json(by_alias=True, exclude_none=True)) < 4000

        old = id_in(await call("remember", text="Port 8080 is taken in CI; use port 8081."))
        newer = "Port 8080 is taken in CI; use port 9090."
        assert f"supersedes='{old}'" in await call("remember", text=newer)
        await call("remember", text=newer, supersedes=old)
        found = await call("search", query="which port to use in CI")
        assert ("9090" in found, "8081" in found) == (True, False)
        weak = await call("search", query="sourdough bread")
        assert ("weak" in found, "all weak matches" in weak, "9090" in weak) == (False, True, True)
        for stdin_bytes in (found, weak, await call("context", task="which port to use in CI")):
            assert "came from memory" in await call("remember", text=stdin_bytes, fails=True)

        lesson = id_in(await call("teach_fix", output=missing("yaml"), fix="pip install pyyaml"))
        assert "pip install pyyaml" in await call("lookup_error", output=missing("yaml", "/b"))
        assert "pyyaml" in await call("context", task="run the app", tool="python")
        assert "no brief" in await call("brief")
        with Memory() as memory:
            memory.teach(missing("toml"), fix="pip install tomli")
            assert await call("brief") == memory.brief().text
        await call("forget", id=lesson)
        assert "pyyaml" not in await call("lookup_error", output=missing("yaml"))
        assert "No known fix" in await call("lookup_error", output="Segmentation fault")
        assert "There is no record ffff" in await call("forget", id="ffff", fails=True)

    talk(conversation, mode=mode)


def test_a_library_that_prints_leaves_the_stream_valid_and_the_server_ends_with_its_client():
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {
            "id": 2,
            "method": "tools/call",
            "params": {"name": "search", "arguments": {"query": "x"}},
        },
    ]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", NOISY, "mcp"], text=True, **pipes) as server:
        for message in messages:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)
            if "id" in message:
                assert json.loads(server.stdout.readline())["id"] == message["id"]
        rest, chatter = server.communicate(timeout=120)
    assert (server.returncode, rest, chatter.count("chatter")) == (0, "", 2)


@pytest.fixture
def user(tmp_path, monkeypatch):
    """The user's home folder, with the repositories `shop` and `bank` in it."""
    monkeypatch.setenv("HF_HOME", constants.HF_HOME)
    monkeypatch.setenv("HOME", str(folder := tmp_path / "user"))
    for name in ("shop", "bank"):
        repository(folder / name, {"README": name})
    return folder


def notes_of(project):
    with Memory(project=project) as memory:
        return texts(memory.query("ledger tests", mode="lexical"))


@pytest.mark.slow
@REVISIONS
def test_it_follows_the_clients_roots_as_they_change(user, mode):
    roots = [(user / "shop").as_uri()]

    async def conversation(client, call):
        assert "in project shop" in await call("remember", text=NOTE)
        roots[:] = [(user / "bank").as_uri()]
        assert "Nothing relevant in project bank" in await call("search", query="ledger tests")
        roots.insert(0, (user / "shop").as_uri())
        assert NOTE in await call("search", query="ledger tests")
        refusal = await call("remember", text="The ledger is slow.", fails=True)
        assert "several projects open (bank, shop)" in refusal

    talk(conversation, mode, cwd=user, roots=roots)
    assert (notes_of("shop"), notes_of("bank")) == ([NOTE], [])


@pytest.mark.slow
@REVISIONS
@pytest.mark.parametrize("roots", [None, []])
def test_nothing_is_stored_while_the_workspace_is_unknown(user, home, mode, roots):
    async def conversation(client, call):
        assert "--project" in await call("remember", text=NOTE, fails=True)
        await call("teach_fix", output=missing("yaml"), fix="Skip it.", fails=True)
        assert "so this is of project global" in await call("brief")

    talk(conversation, mode, cwd=user, roots=roots)
    assert not every_file(home / "log")


@pytest.mark.slow
def test_a_client_that_has_moved_on_does_not_fall_back_to_the_starting_folder(user):
    roots = [(user / "bank").as_uri()]

    async def conversation(client, call):
        assert "bank" in await call("brief")
        roots.clear()
        await call("remember", text=NOTE, fails=True)

    talk(conversation, "legacy", cwd=user / "shop", roots=roots)


@pytest.mark.slow
def test_a_named_project_needs_no_workspace_and_outranks_one(user):
    async def conversation(client, call):
        assert "in project blog" in await call("remember", text=NOTE)

    for roots in (None, [(user / "shop").as_uri()]):
        talk(conversation, "legacy", "--project", "blog", cwd=user, roots=roots)


@pytest.mark.slow
def test_the_workspaces_secrets_are_masked_and_a_relative_home_stays_put(user, monkeypatch):
    monkeypatch.setenv("POIMEN_HOME", "memory")
    (user / "shop" / ".env").write_text("TILL_PASSWORD=marigoldharbour\n")

    async def conversation(client, call):
        await call("teach_fix", output=missing("yaml"), fix="Type marigoldharbour at the till.")

    talk(conversation, "legacy", cwd=user, roots=[(user / "shop").as_uri()])
    stored = b"".join(every_file(user / "memory" / "log" / "shop").values())
    assert (b"at the till" in stored, b"marigoldharbour" in stored) == (True, False)


@pytest.mark.parametrize(
    ("start", "roots", "chosen"),
    [
        ("shop", None, "shop"),
        ("shop", [], "shop"),
        ("shop", ["bank"], "bank"),
        ("shop", ["bank", "shop"], "shop"),
        ("shop", ["gone"], "shop"),
        (".", ["shop/README"], "shop"),
        (".", ["my #1 100%", "shop"], "shop"),
        (".", ["my #1 100%"], "my #1 100%"),
        ("my #1 100%", None, "my #1 100%"),
        ("my #1 100%", [], None),
        (".", ["."], None),
        (".", None, None),
        ("..", None, None),
        (".cursor", None, None),
    ],
)
@pytest.mark.parametrize("home_is_a_repository", [False, True])
def test_the_workspace_is_a_root_or_else_a_folder_where_one_works(
    user, start, roots, chosen, home_is_a_repository
):
    if home_is_a_repository:
        repository(user, {".gitignore": "/*\n!/.gitignore\n"})
    for name in ("my #1 100%", ".cursor"):
        (user / name).mkdir()
    for spell in (lambda path: path.as_uri(), "file://{}".format):
        uris = roots and [spell(user / name) for name in roots]
        found = find_workspace((user / start).resolve(), uris)
        assert (found.folder, bool(found.doubt)) == (chosen and user / chosen, not chosen)


@pytest.mark.parametrize(
    "uri", ["https://example.com/", "file://far/", "file:///\0", "//[", "shop"]
)
def test_a_root_that_is_no_folder_here_is_no_workspace(user, monkeypatch, uri):
    monkeypatch.chdir(user)
    assert find_workspace(user, [uri]).folder is None


def test_the_annotations_say_which_tools_change_memory():
    def having(hint):
        return {tool["name"] for tool in tool_list() if tool["annotations"][hint]}

    assert having("readOnlyHint") == {"brief", "search", "context", "lookup_error"}
    assert having("destructiveHint") == {"forget"}
    assert (len(having("idempotentHint")), len(having("title"))) == (7, 7)
    assert not having("openWorldHint")


@pytest.mark.slow
def test_the_annotations_are_true_of_what_is_stored(home):
    async def conversation(client, call):
        old = id_in(await call("remember", text="Use port 8081."))
        writes = {
            "remember": {"text": "Use port 9090.", "supersedes": old},
            "teach_fix": {"output": missing("yaml"), "fix": "pip install pyyaml"},
            "forget": {"id": id_in(await call("remember", text=NOTE))},
        }
        reads = {
            "brief": {},
            "search": {"query": "port"},
            "context": {"task": "port"},
            "lookup_error": {"output": missing("yaml")},
        }
        for name, arguments in writes.items():
            await call(name, **arguments)
        before = every_file(home / "log")
        for name, arguments in (writes | reads).items():
            await call(name, **arguments)
            assert every_file(home / "log") == before, name

    talk(conversation, "legacy")


def request(id, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params})


def hello(revision="2025-11-25", **capabilities):
    return request("hello", "initialize", protocolVersion=revision, capabilities=capabilities)


def replies_to(*lines, **options):
    stdin_bytes = "".join(f"{line}\r\n" for line in lines).encode()
    return list(
        map(json.loads, run("mem", "mcp", input=stdin_bytes, **options).stdout.splitlines())
    )


def test_it_is_ready_without_the_sdk_the_model_or_a_home(home):
    stdin_bytes = f"{hello()}\n{request(1, 'tools/list')}\n".encode()
    done = run("mem", "mcp", input=stdin_bytes, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert ("msgspec" in imported, "lookup_error" in done.stdout) == (True, True)
    assert not imported & {"mcp", "pydantic", "onnxruntime"}
    assert not home.exists()


def test_a_revision_is_agreed_on():
    meta = "io.modelcontextprotocol/"
    later = {f"{meta}protocolVersion": "2099-01-01", f"{meta}clientCapabilities": {}}
    old, unknown, stateless = replies_to(
        hello("2025-03-26"), hello("2099-01-01"), request(1, "server/discover", _meta=later)
    )
    assert old["result"]["protocolVersion"] == "2025-03-26"
    assert unknown["result"]["protocolVersion"] == "2025-11-25"
    assert stateless["error"]["code"] == types.UNSUPPORTED_PROTOCOL_VERSION
    assert stateless["error"]["data"] == {"supported": ["2026-07-28"], "requested": "2099-01-01"}


def test_bad_messages_are_refused_and_the_server_goes_on():
    refusals = {
        "{": (None, types.PARSE_ERROR),
        "[" * 100_000: (None, types.PARSE_ERROR),
        "[]": (None, types.INVALID_REQUEST),
        '{"jsonrpc": "2.0", "id": 1, "method": 7}': (1, types.INVALID_REQUEST),
        '{"jsonrpc": "2.0", "id": [], "method": "ping"}': (None, types.INVALID_REQUEST),
        request(2, "resources/list"): (2, types.METHOD_NOT_FOUND),
        request(3, "initialize"): (3, types.INVALID_PARAMS),
        request(4, "\ud83d"): (4, types.METHOD_NOT_FOUND),
    }
    ignored = [
        "",
        '{"jsonrpc": "2.0", "id": 9, "result": {}}',
        '{"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": []}}',
    ]
    *refused, pong = replies_to(*refusals, *ignored, "\ufeff" + request(0, "ping"))
    assert [(reply["id"], reply["error"]["code"]) for reply in refused] == list(refusals.values())
    assert pong == {"jsonrpc": "2.0", "id": 0, "result": {}}


def test_calls_that_were_made_before_the_client_left_are_answered_in_order():
    calls = [
        ("remember", {"text": f"{NOTE} \ud83d", "supersedes": None}, "every project reads"),
        ("search", {"query": "ledger tests", "limit": "1"}, NOTE),
        ("search", {"limit": 1}, "missing required field `query`"),
        ("search", {"query": "ledger", "limit": "few"}, "`$.limit`"),
        ("find", {}, "There is no tool 'find'"),
    ]
    lines = (
        request(1, "tools/call", name=name, arguments=stdin_bytes) for name, stdin_bytes, _ in calls
    )
    _, *replies = replies_to(hello(), *lines)
    for reply, (_, _, expected) in zip(replies, calls, strict=True):
        assert expected in reply["result"]["content"][0]["text"]
    assert [reply["result"]["isError"] for reply in replies] == [False, False, True, True, True]


def test_while_a_call_waits_a_ping_is_answered_and_a_queued_call_can_be_cancelled(user):
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([BIN / "mem", "mcp"], cwd=user / "shop", text=True, **pipes) as server:

        def exchange(*lines):
            print(*lines, sep="\n", file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        exchange(hello(roots={}))
        question = exchange(request(1, "tools/call", name="brief"))
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 2}}
        write = request(2, "tools/call", name="remember", arguments={"text": NOTE})
        assert exchange(write, json.dumps(cancel), request(3, "ping"))["id"] == 3
        refusal = {"jsonrpc": "2.0", "id": question["id"], "error": {"code": -1, "message": "No."}}
        assert "Project shop" in exchange(json.dumps(refusal))["result"]["content"][0]["text"]
        assert server.communicate(timeout=120)[0] == ""
    assert notes_of("shop") == []
