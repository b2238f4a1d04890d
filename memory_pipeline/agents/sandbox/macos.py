"""The macOS sandbox, which runs commands under `sandbox-exec` with a generated profile."""

import json
from collections.abc import Iterable
from pathlib import Path

from memory_pipeline.agents.sandbox import SandboxPolicy

_PROGRAM = "/usr/bin/sandbox-exec"
# No service is allowed that starts programs or holds secrets, such as launchd or the keychain.
_ALWAYS = """
(version 1)
(deny default)
(allow process-exec process-fork file-read-metadata ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
"""
_NETWORK = """
(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))
"""


class Seatbelt:
    def wrapper(self, policy: SandboxPolicy, scratch: Path) -> list[str]:

        (scratch / "profile.sb").write_text(profile(policy), "utf-8")
        return [_PROGRAM, "-f", str(scratch / "profile.sb")]

    def describe(self) -> str:
        return "sandbox-exec, so no loopback, /tmp or pseudo-terminals"

    def temporary(self, policy: SandboxPolicy) -> str:

        return str(policy.temporary)


def profile(policy: SandboxPolicy) -> str:
    """Translate a policy to a `sandbox-exec` profile, in which the last matching rule wins."""
    rules = [
        _rule("allow file-read* file-map-executable", policy.reads),
        _rule("allow file* network-bind network-outbound", [*policy.writes, policy.temporary]),
        _rule("deny file-write*", [policy.worktree / ".git"]),
    ]
    return "\n".join([_ALWAYS, *rules, _NETWORK if policy.network else ""])


def _rule(action: str, paths: Iterable[Path]) -> str:
    filters = (f"(subpath {json.dumps(str(path), ensure_ascii=False)})" for path in paths)
    return f"({action} {' '.join(filters)})"
