"""A model of what survives a power cut: everything fsynced, and any part of the rest.

Syncing a file keeps its content but not its name. Syncing a folder keeps the names in it but not
its own. Unsynced name changes may survive in any order, but a rename is atomic.
"""

import os
import random
import shutil
from bisect import bisect_left
from stat import S_ISDIR


def _lost(old, new):
    return old


def _kept(old, new):
    return new


def _cut(old, new):
    """Keep only the first half of a change."""
    middle = _change(old, new)[1]
    return new[:middle] + old[middle:]


def _holed(old, new):
    """Keep only the second half of a change. A file that grew has zeros for the first half."""
    start, middle = _change(old, new)
    return new[:start] + old[start:middle].ljust(middle - start, b"\0") + new[middle:]


def _change(old, new):
    """Return the offset where two versions start to differ, and the midpoint of the rest."""
    start = bisect_left(
        range(min(len(old), len(new))), True, key=lambda n: old[: n + 1] != new[: n + 1]
    )
    return start, (start + len(new)) // 2


FATES = (_lost, _kept, _cut, _holed)


class DurableState:
    """A tracker of which of a folder's changes are synced. Its initial content counts as synced."""

    def __init__(self, top):
        self._top, self._top_inode = top, top.stat().st_ino
        self._open, self._folders = {}, {self._top_inode}
        self._seen = self._scan()
        self._names, self._renames = dict(self._seen), []
        self._content = {inode: self._read(inode) for inode in self._open.keys() - self._folders}
        self._dice = random.Random(0)

    def observe(self):
        """Record all name changes since the last call as one atomic change."""
        old, new = self._seen, self._scan()
        if change := {key: new.get(key) for key, _ in old.items() ^ new.items()}:
            self._renames.append(change)
        self._seen = new

    def sync(self, inode):
        self.observe()
        if inode in self._folders:
            for change in self._renames:
                self._names |= {key: change.pop(key) for key in [*change] if key[0] == inode}
            self._renames = [change for change in self._renames if change]
        elif inode in self._open:
            self._content[inode] = self._read(inode)

    def synced(self):
        """Return the image with only synced changes. An image maps paths to bytes, or to `None`."""
        return self._image([], lambda: _lost)

    def images(self):
        """Yield images that a power cut could leave.

        These are the worst case, each kind of torn write, each recent name change lost alone, and a
        random mix.
        """
        self.observe()
        renames, dice = self._renames, self._dice
        yield self.synced()
        for fate in FATES:
            yield self._image(renames, lambda fate=fate: fate)
        for lost in range(len(renames))[-3:]:
            yield self._image(renames[:lost] + renames[lost + 1 :], lambda: _kept)
        some = [change for change in renames if dice.random() < 0.7]
        yield self._image(some, lambda: dice.choice(FATES))

    def close(self):
        for descriptor in self._open.values():
            os.close(descriptor)

    def _image(self, renames, next_fate):
        names = self._names | {key: inode for change in renames for key, inode in change.items()}

        def walk(folder, prefix):
            for name, inode in sorted((n, i) for (f, n), i in names.items() if f == folder and i):
                if inode in self._folders:
                    yield prefix + name, None
                    yield from walk(inode, f"{prefix}{name}/")
                else:
                    old, new = self._content.get(inode, b""), self._read(inode)
                    yield prefix + name, old if old == new else next_fate()(old, new)

        return dict(walk(self._top_inode, ""))

    def _scan(self):
        """List the folder's names. Inodes are held open, to stay readable and not be reused."""
        names, folders = {}, [(self._top, self._top_inode)]
        for folder, number in folders:
            for entry in os.scandir(folder):
                inode = names[number, entry.name] = (stat := entry.stat()).st_ino
                if inode not in self._open:
                    self._open[inode] = os.open(entry, os.O_RDONLY)
                if S_ISDIR(stat.st_mode):
                    self._folders.add(inode)
                    folders.append((entry.path, inode))
        return names

    def _read(self, inode):
        return os.pread(self._open[inode], os.fstat(self._open[inode]).st_size, 0)


def image_of(folder):
    paths = sorted(folder.rglob("*"))
    return {str(p.relative_to(folder)): None if p.is_dir() else p.read_bytes() for p in paths}


def restore(image, folder):
    """Make a folder hold an image and nothing else."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, content in image.items():
        if content is None:
            (folder / name).mkdir(0o700)
        else:
            (folder / name).write_bytes(content)
