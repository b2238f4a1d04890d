"""The Linux sandbox: Landlock and a seccomp filter, inside namespaces if the kernel allows them."""

import ctypes
import errno
import json
import os
import socket
import struct
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from memory_pipeline.agents.sandbox import SandboxPolicy, launcher

ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

# Each system call's number on those architectures, in that order.
_SOCKET, _SOCKETPAIR = (41, 198), (53, 199)
_ALWAYS_REFUSED = {
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "io_uring_setup": (425, 425),  # io_uring can create sockets, bypassing the filter.
}
_SYSTEM_V = {"shmat": (30, 196), "msgsnd": (69, 189), "msgrcv": (70, 188)}

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_X32, _SOCKET_TYPE = 0x40000000, 0xF

# The first Landlock ABI version that restricts each of these.
_TRUNCATION, _ABSTRACT_SOCKETS, _NAMED_SOCKETS = 3, 6, 9
_NETLINK = 16


class Landlock(NamedTuple):
    """The Linux `Mechanism`, for one Landlock ABI version, with or without namespaces."""

    version: int
    has_namespaces: bool

    def wrapper(self, policy: SandboxPolicy, scratch: Path) -> list[str]:

        families = self._families(policy.network)
        calls = seccomp_filter(os.uname().machine, families, has_own_ipc=self.has_namespaces)
        plan = policy._asdict() | self._asdict() | {"seccomp": calls.hex()}
        plan["stand_ins"], plan["root"] = list(policy.stand_ins.items()), scratch / "root"
        (scratch / "plan.json").write_text(json.dumps(plan, default=os.fspath))
        return [sys.executable, "-I", "-S", launcher.__file__, str(scratch / "plan.json")]

    def temporary(self, policy: SandboxPolicy) -> str:

        return "/tmp" if self.has_namespaces else str(policy.temporary)

    def describe(self) -> str:
        if self.has_namespaces:
            return "Landlock and namespaces, with a loopback of each command's own"
        return "Landlock alone, so no loopback, /tmp, /dev/shm or pseudo-terminals"

    def _families(self, network: bool) -> list[int]:
        """Return the socket address families that a command can use without escaping the policy."""
        if self.has_namespaces:  # Other programs' socket files are not mounted.
            has_unix = not network or self.version >= _ABSTRACT_SOCKETS
        else:
            has_unix = self.version >= _NAMED_SOCKETS
        internet = [socket.AF_INET, socket.AF_INET6, _NETLINK]
        return [*internet * (network or self.has_namespaces), *[socket.AF_UNIX] * has_unix]


def mechanisms() -> list[Landlock]:
    """Return the Landlock configurations that this kernel may support, best first."""
    version = landlock_version()
    if version < 1 or os.uname().machine not in ARCHITECTURES:
        return []
    return [Landlock(version, True), *[Landlock(version, False)] * (version >= _TRUNCATION)]


def landlock_version() -> int:
    return int(ctypes.CDLL(None).syscall(launcher.CREATE_RULESET, None, ctypes.c_size_t(0), 1))


def seccomp_filter(machine: str, families: Iterable[int], *, has_own_ipc: bool) -> bytes:
    """Return a BPF program to block keyrings, io_uring and sockets outside `families`."""
    # Landlock covers none of these.
    column, families = list(ARCHITECTURES).index(machine), list(families)
    allow, refuse = _bpf(_RETURN, _ALLOW), _bpf(_RETURN, _FAIL | errno.EACCES)
    missing = _bpf(_RETURN, _FAIL | errno.ENOSYS)
    steps = [_bpf(_LOAD, _ARCHITECTURE), _bpf(_IF_EQUAL, ARCHITECTURES[machine], 1, 0), missing]
    steps += [_bpf(_LOAD, _NUMBER), _bpf(_IF_AT_LEAST, _X32, 0, 1), missing]
    for numbers in (_ALWAYS_REFUSED | ({} if has_own_ipc else _SYSTEM_V)).values():
        steps += _if_equal(numbers[column], [missing])
    by_family = [step for family in families for step in _if_equal(family, [allow])]
    steps += _if_equal(_SOCKET[column], [_bpf(_LOAD, _FIRST_ARGUMENT), *by_family, refuse])
    if socket.AF_UNIX not in families:  # A datagram socketpair could send to any Unix socket.
        kinds = (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
        by_kind = [step for kind in kinds for step in _if_equal(kind, [allow])]
        kind = [_bpf(_LOAD, _SECOND_ARGUMENT), _bpf(_AND, _SOCKET_TYPE)]
        steps += _if_equal(_SOCKETPAIR[column], [*kind, *by_kind, refuse])
    return b"".join([*steps, allow])


def _if_equal(value: int, steps: list[bytes]) -> list[bytes]:
    return [_bpf(_IF_EQUAL, value, 0, len(steps)), *steps]


def _bpf(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)
