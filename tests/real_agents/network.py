"""A network with nothing in it but loopback, so that an agent reaches only the scripted model."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from tests.support.index_servers import skip_or_fail

# Runs in the new network: brings loopback up, sends a listening socket out, and keeps the network
# alive until the other end closes.
_KEEPER = """
import fcntl, socket, struct
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
channel, listener = socket.socket(fileno=0), socket.create_server(("127.0.0.1", 0))
socket.send_fds(channel, [b"+"], [listener.fileno()])
channel.recv(1)
"""


@dataclass
class Network:
    listener: socket.socket
    """Listens inside the network, and can be served from outside it."""
    keeper: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.listener.getsockname()[1]}"

    def entering(self, *command):
        """Return a command line that runs `command` in this network."""
        options = ["--target", str(self.keeper), "--user", "--net", "--preserve-credentials"]
        return ["nsenter", *options, *map(str, command)]

    def processes(self):
        """Return all that were started in this network and still run, detached ones included."""
        own = _network_of(self.keeper)
        return [
            process for process in psutil.process_iter() if own and _network_of(process.pid) == own
        ]


@contextmanager
def loopback_only():
    """Give a new network, and at the end kill whatever still runs in it."""
    command = ["unshare", "--map-current-user", "--keep-caps", "--net", sys.executable]
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            try:
                keeper = subprocess.Popen([*command, "-c", _KEEPER], stdin=theirs)
            except FileNotFoundError:
                skip_or_fail("needs Linux, and `unshare` from util-linux")
        _, descriptors, *_ = socket.recv_fds(ours, 1, 1)
        if not descriptors:
            keeper.wait()
            skip_or_fail("needs the right to make user and network namespaces")
        with socket.socket(fileno=descriptors[0]) as listener:
            network = Network(listener, keeper.pid)
            try:
                yield network
            finally:
                for process in network.processes():
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                keeper.wait()


def _network_of(pid):
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")
