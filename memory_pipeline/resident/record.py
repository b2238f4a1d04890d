"""The file in a home that says how to reach its resident process, which keeps the file locked."""

import marshal
import os
import sys

FILE_NAME = ".resident"


class ResidentRecord:
    """The socket is in a private folder of `/tmp`, since a home's path may be too long for one.

    A client sends `key` to show that it may open the home, which a sandboxed command may not.
    """

    def __init__(self, pid: int, address: str, key: bytes, installation: tuple[str, ...]) -> None:
        self.pid, self.address, self.key, self.installation = pid, address, key, installation

    def encode(self) -> bytes:
        return marshal.dumps((self.pid, self.address, self.key, self.installation))

    def is_own(self) -> bool:
        """Whether the socket's folder is this user's. Anyone may take its name after a restart."""
        try:
            return os.lstat(os.path.dirname(self.address)).st_uid == os.geteuid()
        except OSError:
            return False


def read_record(home: str) -> ResidentRecord | None:
    """Return a home's record, if there is a whole one and this process may write to it."""
    try:
        with open(os.path.join(home, FILE_NAME), "r+b") as file:
            return ResidentRecord(*marshal.loads(file.read()))
    except (OSError, EOFError, ValueError, TypeError):
        return None


def this_installation() -> tuple[str, ...]:
    """Return what two processes must share for one to stand in for the other.

    That is the code, the encoding of file names, and the files and network that they can see.
    """
    links = ("/proc/self/ns/mnt", "/proc/self/ns/net")
    namespaces = (os.readlink(link) for link in links if os.path.islink(link))
    return sys.prefix, sys.version, __file__, sys.getfilesystemencoding(), *namespaces
