"""The real agents, each with a home of its own, a dummy key and the scripted model."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import tomlkit

from memory_pipeline.embedding.onnx import hub_cache
from tests.real_agents.model import ToolCall, text_of
from tests.support import BIN, ROOT, write
from tests.support.index_servers import skip_or_fail

FOLDER = Path(os.environ.get("REAL_AGENTS") or ROOT / ".real-agents").resolve()
KEY = "dummy-key"
_SECONDS = 240


class Program:
    """One agent, as one user has it. Of the caller's environment, nothing reaches it."""

    name: str
    """What `mem install` calls it."""
    pattern: str
    """Where npm puts its executable."""

    def __init__(self, home, network, model):
        self.home, self.network, self.model = home, network, model
        self.executable = next(iter(sorted(FOLDER.glob(f"node_modules/{self.pattern}"))), None)
        if self.executable is None:
            skip_or_fail("needs the real agents: make install-agents")
        node = shutil.which("node", path=f"{FOLDER}/node/bin:{os.environ['PATH']}")
        write(home, {"tmp/.keep": ""})
        (home / "bin").mkdir(exist_ok=True)
        if not (home / "bin/node").exists():
            (home / "bin/node").symlink_to(
                node or skip_or_fail("needs Node.js: make install-agents")
            )
        self.environment = {
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),
            "PATH": f"{home}/bin:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "HF_HUB_CACHE": str(hub_cache()),
            "POIMEN_HOME": os.environ["POIMEN_HOME"],
        }
        self.configure()

    def configure(self):
        """Point the agent at the scripted model."""
        raise NotImplementedError

    def arguments(self, prompt):
        """Return the arguments for one conversation in which nobody is asked anything."""
        raise NotImplementedError

    def shell(self, command, **options):
        """Return the step by which the model runs a command."""
        raise NotImplementedError

    def mcp(self, tool, **arguments):
        """Return the step by which the model calls a tool of the server `poimen`."""
        raise NotImplementedError

    def timed_out(self, command):
        """Return the step that runs a command, and gives up waiting after a few seconds."""
        return self.shell(command, timeout=1000)

    def in_background(self, command):
        """Return the step that starts a command, and does not wait for it."""
        return self.timed_out(command)

    def edit(self, path, old, new):
        """Return the steps that replace a line of a file."""
        raise NotImplementedError

    def create(self, path, line):
        """Return the step that makes a file of one line."""
        raise NotImplementedError

    def trust_hooks(self, folder):
        """Do what the agent asks of a user before it runs new hooks."""

    def talk(self, folder, *steps, prompt="Do the work."):
        """Hold a new conversation, and return the text of each request to the model.

        The first is before any step, and each later one has the result of one more.
        """
        self.model.script[:], self.model.requests[:] = steps, []
        done = self.run(self.executable, *self.arguments(prompt), cwd=folder)
        assert not self.model.script, done.stdout + done.stderr
        return [text_of(request) for request in self.model.requests]

    def run(self, *command, cwd, status=0):
        """Run any command as this user, in the agent's network."""
        done = subprocess.run(
            self.network.entering(*command),
            cwd=cwd,
            env=self.environment | {"PWD": str(cwd)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def mem(self, command, *arguments, **options):
        return json.loads(self.run(BIN / "mem", command, "--json", *arguments, **options).stdout)


class ClaudeCode(Program):
    name, pattern = "claude", "@anthropic-ai/claude-code-*/claude"

    def configure(self):
        self.environment |= {
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.network.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }

    def arguments(self, prompt):
        return ["-p", prompt, "--allowedTools", "Bash,Read,Edit,Write,mcp__poimen"]

    def shell(self, command, **options):
        return ToolCall("Bash", {"command": command, **options})

    def mcp(self, tool, **arguments):
        return ToolCall(f"mcp__poimen__{tool}", arguments)

    def in_background(self, command):
        return self.shell(command, run_in_background=True)

    def edit(self, path, old, new):
        file, change = {"file_path": str(path)}, {"old_string": old, "new_string": new}
        return [ToolCall("Read", file), ToolCall("Edit", file | change)]

    def create(self, path, line):
        return ToolCall("Write", {"file_path": str(path), "content": line})


class Codex(Program):
    name, pattern = "codex", "@openai/codex-*/vendor/*/bin/codex"

    def configure(self):
        self.environment["SCRIPTED_KEY"] = KEY
        provider = {
            "name": "Scripted",
            "base_url": f"{self.network.url}/v1",
            "env_key": "SCRIPTED_KEY",
        }
        with self.settings() as settings:
            settings.update(model_provider="scripted", model_providers={"scripted": provider})

    def arguments(self, prompt):
        return ["exec", "--trust", "--sandbox", "danger-full-access", prompt]

    def shell(self, command, **options):
        return self.tool("exec_command", {"cmd": command, **options})

    def mcp(self, tool, **arguments):
        return self.tool(f"mcp__poimen__{tool}", arguments)

    def timed_out(self, command):
        return self.shell(command, yield_time_ms=250)

    def edit(self, path, old, new):
        return [self.patch(f"*** Update File: {path}\n@@\n-{old}\n+{new}")]

    def create(self, path, line):
        return self.patch(f"*** Add File: {path}\n+{line}")

    def patch(self, changes):
        return self.tool("apply_patch", f"*** Begin Patch\n{changes}\n*** End Patch")

    def tool(self, name, tool_input):
        """Codex's default model calls its tools from JavaScript."""
        return ToolCall("exec", f"text(await tools.{name}({json.dumps(tool_input)}))")

    def trust_hooks(self, folder):
        """Trust the project, and then each hook by the hash that Codex gives for it."""
        with self.settings() as settings:
            settings.setdefault("projects", {})[str(folder)] = {"trust_level": "trusted"}
        hashes = {hook["key"]: {"trusted_hash": hook["currentHash"]} for hook in self.hooks(folder)}
        with self.settings() as settings:
            settings.setdefault("hooks", {})["state"] = hashes

    def hooks(self, folder):
        """Return the hooks that Codex finds in a folder, as its app server lists them."""
        requests = [
            {
                "id": 1,
                "method": "initialize",
                "params": {"clientInfo": {"name": "tests", "version": "1"}},
            },
            {"method": "initialized"},
            {"id": 2, "method": "hooks/list", "params": {"cwds": [str(folder)]}},
        ]
        command, pipe = self.network.entering(self.executable, "app-server"), subprocess.PIPE
        with subprocess.Popen(
            command, cwd=folder, env=self.environment, stdin=pipe, stdout=pipe, text=True
        ) as server:
            print(*map(json.dumps, requests), sep="\n", file=server.stdin, flush=True)
            reply = next(reply for reply in map(json.loads, server.stdout) if reply.get("id") == 2)
        return reply["result"]["data"][0]["hooks"]

    @contextmanager
    def settings(self):
        """Give the user's `config.toml` to be changed."""
        path = self.home / ".codex/config.toml"
        settings = tomlkit.parse(path.read_text() if path.exists() else "")
        yield settings
        write(path.parent, {path.name: tomlkit.dumps(settings)})


class GeminiCli(Program):
    name, pattern = "gemini", "@google/gemini-cli/bundle/gemini.js"

    def configure(self):
        self.environment |= {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": self.network.url}
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "tools": {"shell": {"inactivityTimeout": 5}},
        }
        write(self.home, {".gemini/settings.json": json.dumps(settings)})

    def arguments(self, prompt):
        return ["--skip-trust", "--yolo", "--model", "gemini-2.5-pro", "--prompt", prompt]

    def trust_hooks(self, folder):
        write(self.home, {".gemini/trustedFolders.json": json.dumps({str(folder): "TRUST_FOLDER"})})

    def shell(self, command, **options):
        return ToolCall("run_shell_command", {"command": command, **options})

    def mcp(self, tool, **arguments):
        return ToolCall(f"mcp_poimen_{tool}", arguments)

    def timed_out(self, command):
        return self.shell(command)

    def in_background(self, command):
        return self.shell(command, is_background=True)

    def edit(self, path, old, new):
        change = {"old_string": old, "new_string": new, "instruction": "Change it."}
        return [ToolCall("replace", {"file_path": str(path), **change})]

    def create(self, path, line):
        return ToolCall("write_file", {"file_path": str(path), "content": line})


class OpenCode(Program):
    name, pattern = "opencode", "opencode-*-*/bin/opencode"

    def configure(self):
        # Before it loads a plugin, it would try for over a minute to fetch the plugins' types.
        self.environment |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "npm_config_offline": "true"}
        provider = {
            "npm": "@ai-sdk/anthropic",
            "options": {"baseURL": f"{self.network.url}/v1", "apiKey": KEY},
            "models": {"model": {}},
        }
        settings = {"model": "scripted/model", "provider": {"scripted": provider}}
        write(self.home, {".config/opencode/opencode.json": json.dumps(settings)})

    def arguments(self, prompt):
        return ["run", prompt]

    def shell(self, command, **options):
        return ToolCall("bash", {"command": command, "description": "A command", **options})

    def mcp(self, tool, **arguments):
        return ToolCall(f"poimen_{tool}", arguments)

    def edit(self, path, old, new):
        file, change = {"filePath": str(path)}, {"oldString": old, "newString": new}
        return [ToolCall("read", file), ToolCall("edit", file | change)]

    def create(self, path, line):
        return ToolCall("write", {"filePath": str(path), "content": line})


PROGRAMS = {program.name: program for program in (ClaudeCode, Codex, GeminiCli, OpenCode)}
