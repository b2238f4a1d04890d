"""The script that sandboxes itself on Linux, following a JSON plan, and then runs a command.

Usage: `launcher.py PLAN PROGRAM ARGUMENT...`. It starts before every command, so it imports only a
little of the standard library.
"""

import ctypes
import fcntl
import json
import os
import signal
import struct
import sys
from types import SimpleNamespace

CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _MOUNT_SETATTR = 444, 445, 446, 442

# Landlock's file access rights. `_RIGHTS_SINCE` is how many exist from each ABI version on.
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_TRUNCATE, _DEVICE_CONTROL, _MAKE_DEVICE = 1 << 14, 1 << 15, 1 << 6 | 1 << 11
_READ, _WRITE = _EXECUTE | _READ_FILE | _READ_DIR, ~_MAKE_DEVICE
_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _DEVICE_CONTROL
_RIGHTS_SINCE = {2: 14, 3: 15, 5: 16, 9: 17}
_SCOPES, _SCOPES_SINCE = 0b11, 6  # Abstract sockets and signals.

_NEW_USER_MOUNTS_PIDS_IPC, _NEW_NETWORK = 0x10000000 | 0x20000 | 0x20000000 | 0x8000000, 0x40000000
_READ_ONLY, _NO_SUID_OR_DEVICES, _BIND, _RECURSIVE, _PRIVATE = 1, 6, 1 << 12, 1 << 14, 1 << 18
_SET_DUMPABLE, _SET_SECCOMP, _SET_SUBREAPER, _SET_NO_NEW_PRIVILEGES = 4, 22, 36, 38
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "fd/0",
    "stdout": "fd/1",
    "stderr": "fd/2",
    "ptmx": "pts/ptmx",
}
_CANNOT_RUN, _NOT_FOUND, _GRACE_SECONDS = 126, 127, 1.5

_libc = ctypes.CDLL(None, use_errno=True)


def main(plan: SimpleNamespace, argv: list[str]) -> int:
    # On a timeout the whole process group gets SIGTERM. Give the command a grace period.
    signal.signal(signal.SIGTERM, lambda *_: signal.setitimer(signal.ITIMER_REAL, _GRACE_SECONDS))
    signal.signal(signal.SIGALRM, lambda *_: _end_descendants())
    if plan.has_namespaces:
        _enter_namespaces(plan.network)
        if first := os.fork():
            return _status_of(first)
        # This is PID 1 of the namespace. When it exits, the kernel kills all the others.
        _build_root(plan)
        _call("prctl", _SET_DUMPABLE, 0, 0, 0, 0)
    else:
        _call("prctl", _SET_SUBREAPER, 1, 0, 0, 0)
    if not (command := os.fork()):
        _restrict(plan)
        _execute(argv)
    status = _status_of(command)
    _end_descendants()
    return status


def _enter_namespaces(has_network: bool) -> None:
    user, group = os.geteuid(), os.getegid()
    _call("unshare", _NEW_USER_MOUNTS_PIDS_IPC | (0 if has_network else _NEW_NETWORK))
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    if not has_network:  # Bring up a loopback of its own: SIOCSIFFLAGS, with IFF_UP.
        inet_socket = _call("socket", 2, 2 | os.O_CLOEXEC, 0)
        fcntl.ioctl(inet_socket, 0x8914, struct.pack("16sH22x", b"lo", 1))


def _build_root(plan: SimpleNamespace) -> None:
    """Pivot to a new root file system that contains only the paths that the plan grants."""
    root = plan.root
    _call("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None)
    _mount("tmpfs", root, _NO_SUID_OR_DEVICES)
    _bind(plan.temporary, f"{root}/tmp", is_writable=True)
    _mount("tmpfs", f"{root}/dev/shm", _NO_SUID_OR_DEVICES)
    _mount("devpts", f"{root}/dev/pts", 0, b"newinstance,ptmxmode=0666")
    _mount("proc", f"{root}/proc", _NO_SUID_OR_DEVICES | _READ_ONLY)
    for name, target in _DEVICE_LINKS.items():
        os.symlink(target, f"{root}/dev/{name}")
    # Mount `.git` read-only, or the command could point git at a config that it wrote.
    paths = {*plan.reads, *plan.writes, *_DEVICES, f"{plan.worktree}/.git"}
    for path in sorted(filter(os.path.lexists, paths)):
        if not os.path.islink(path):
            _bind(path, root + path, is_writable=path in plan.writes)
        elif not os.path.lexists(root + path):
            os.makedirs(os.path.dirname(root + path), exist_ok=True)
            os.symlink(os.readlink(path), root + path)
    for path, stand_in in plan.stand_ins:
        _bind(stand_in, root + path, is_writable=False)
    _make_read_only(root, 0)
    os.chdir(root)
    _call("syscall", _PIVOT_ROOT[os.uname().machine], b".", b".")
    _call("umount2", b".", 2)  # Detach the old root.
    os.chdir(plan.worktree)


def _mount(kind: str, target: str, flags: int, options: bytes | None = None) -> None:
    os.makedirs(target, exist_ok=True)
    _call("mount", kind.encode(), os.fsencode(target), kind.encode(), flags, options)


def _bind(source: str, target: str, *, is_writable: bool) -> None:
    if not os.path.exists(target):
        os.makedirs(target if os.path.isdir(source) else os.path.dirname(target), exist_ok=True)
    if not os.path.exists(target):
        os.close(os.open(target, os.O_CREAT))
    _call("mount", os.fsencode(source), os.fsencode(target), None, _BIND | _RECURSIVE, None)
    if not is_writable:
        _make_read_only(target, 0x8000)  # With the mounts below it.


def _make_read_only(path: str, flags: int) -> None:
    change = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
    _call("syscall", _MOUNT_SETATTR, -1, os.fsencode(path), flags, change, len(change))


def _restrict(plan: SimpleNamespace) -> None:
    _call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    if plan.version > 1:  # ABI 1 forbids moving files, so there only the mounts confine.
        _apply_landlock(plan)
    _call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))  # Root keeps no capability.
    steps = ctypes.create_string_buffer(program := bytes.fromhex(plan.seccomp))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(steps))
    _call("prctl", _SET_SECCOMP, 2, header, 0, 0)


def _apply_landlock(plan: SimpleNamespace) -> None:
    known = (1 << max(count for since, count in _RIGHTS_SINCE.items() if since <= plan.version)) - 1
    handled = struct.pack("3Q", known, 0, _SCOPES if plan.version >= _SCOPES_SINCE else 0)
    ruleset = _call("syscall", CREATE_RULESET, handled, len(handled), 0)
    rules = dict.fromkeys([*plan.reads, "/proc"], _READ)
    rules |= dict.fromkeys([*plan.writes, *_DEVICES], _WRITE)
    if plan.has_namespaces:
        rules |= {"/": _READ} | dict.fromkeys(["/tmp", "/dev/shm", "/dev/pts"], _WRITE)
    else:
        rules[plan.temporary] = _WRITE
    for path, rights in rules.items():
        if os.path.exists(path) and not os.path.islink(path):
            allowed = rights & known & (~0 if os.path.isdir(path) else _OF_A_FILE)
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
            os.close(descriptor)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


def _execute(argv: list[str]) -> None:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"Cannot run {argv[0]} in the sandbox: {error.strerror}.", file=sys.stderr)
        os._exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN)


def _status_of(child: int) -> int:
    """Return a child's exit status, reaping any orphans that exit while waiting for it."""
    while True:
        try:
            ended, status = os.wait()
        except ChildProcessError:  # The child was killed and reaped after the timeout.
            return 128 + signal.SIGKILL
        if ended == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def _end_descendants() -> None:
    """Kill all descendants, repeating until no orphan is reparented to this process."""
    while children := [int(name) for name in os.listdir("/proc") if _is_child(name)]:
        for child in children:
            os.kill(child, signal.SIGKILL)
        for child in children:
            os.waitpid(child, 0)


def _is_child(name: str) -> bool:
    try:
        os.waitid(os.P_PID, int(name), os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ValueError, ChildProcessError):
        return False
    return True


def _call(function: str, *arguments: int | bytes | None) -> int:
    wide = (ctypes.c_long(value) if isinstance(value, int) else value for value in arguments)
    result: int = getattr(_libc, function)(*wide)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


if __name__ == "__main__":
    try:
        with open(sys.argv[1]) as plan_file:
            loaded = SimpleNamespace(**json.load(plan_file))
        os._exit(main(loaded, sys.argv[2:]))
    except OSError as fault:
        print(f"The sandbox cannot start: {fault}.", file=sys.stderr)
        os._exit(_CANNOT_RUN)
