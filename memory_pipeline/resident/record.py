"""The `.resident` file in a home, which tells clients how to reach the resident process.

The process keeps the file locked while it runs.
"""

import marshal
import os
import sys

FILE_NAME = ".resident"


class ResidentRecord:
    """A resident process's pid, socket address, secret key and installation.

    The socket is in a private folder under `/tmp`, since a home's path may be too long for one. A
    client sends `key` to prove that it can open the home, which a sandboxed command cannot.
    """

    def __init__(self, pid: int, address: str, key: bytes, installation: tuple[str, ...]) -> None:
        self.pid, self.address, self.key, self.installation = pid, address, key, installation

    def encode(self) -> bytes:
        return marshal.dumps((self.pid, self.address, self.key, self.installation))

    def is_own(self) -> bool:
        """Return whether this user owns the socket's folder, which anyone could recreate."""
        try:
            return os.lstat(os.path.dirname(self.address)).st_uid == os.geteuid()
        except OSError:
            return False


def read_record(home: str) -> ResidentRecord | None:
    """Parse a home's `.resident` file. Return `None` if it is missing, damaged or not writable."""
    try:
        with open(os.path.join(home, FILE_NAME), "r+b") as file:
            return ResidentRecord(*marshal.loads(file.read()))
    except (OSError, EOFError, ValueError, TypeError):
        return None


def this_installation() -> tuple[str, ...]:
    """Return the code, file-name encoding and namespaces that client and process must share."""
    links = ("/proc/self/ns/mnt", "/proc/self/ns/net")
    namespaces = (os.readlink(link) for link in links if os.path.islink(link))
    return sys.prefix, sys.version, __file__, sys.getfilesystemencoding(), *namespaces
