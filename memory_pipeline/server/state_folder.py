"""The home's `server/` folder, which holds tokens, sessions and idempotency keys."""

from pathlib import Path

from memory_pipeline.domain.errors import StoreError, disk_faults
from memory_pipeline.system.files import make_private_folder, write_atomically

VERSION = 1


class StateFolder:
    """A subfolder of `server/`, which is created on the first write."""

    def __init__(self, home: Path, name: str) -> None:
        self.path = home / "server" / name
        self._marker = home / "server" / "version"
        self._check_version()

    def prepared(self) -> Path:
        """Create the folder and the format marker if needed, and return the folder."""
        if not self._check_version():
            write_atomically(self._marker, b"%d\n" % VERSION)
        return make_private_folder(self.path)

    def _check_version(self) -> bool:
        """Return whether the format marker exists. Raise an error if it is damaged or too new."""
        with disk_faults():
            if not self._marker.exists():
                return False
            found = self._marker.read_bytes().strip()[:9]
        if not found.isdigit():
            raise StoreError(f"{self._marker} is damaged. Restore it from a backup, or delete it.")
        if int(found) > VERSION:
            raise StoreError(
                f"{self._marker.parent} has format {int(found)}, and this Poimen reads up to "
                f"{VERSION}. Upgrade Poimen."
            )
        return True
