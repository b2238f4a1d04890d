"""Read an archive as if the texts that were purged here had been purged from it too."""

from collections.abc import Iterator
from io import BytesIO
from typing import IO, BinaryIO

from memory_pipeline.domain.codec import rewrite_texts
from memory_pipeline.log import LogEntry
from memory_pipeline.log.hash_chain import amend_entry
from memory_pipeline.memory.purge.drafts import label_mask
from memory_pipeline.memory.purge.fingerprints import kept_out
from memory_pipeline.memory.purge.knowledge import History, without
from memory_pipeline.memory.purge.secret import Secret, strings_in
from memory_pipeline.memory.store import Store
from memory_pipeline.memory.streams import LEARN
from memory_pipeline.memory.transfer.archive import Archive

_BLOBS = "blobs/", "imported/"


class MaskedArchive(Archive):
    """Of an archive that has passed its check, which these changes would make it fail."""

    def __init__(self, file: BinaryIO, store: Store) -> None:
        super().__init__(file)
        purged = kept_out(store)
        self.secret = Secret(purged.texts_in(self._texts()) if purged else ())
        self._mask = label_mask(self.secret, purged)
        history = History(super().entries(LEARN) if self.secret.texts else ())
        self._erased = history.with_dependants(history.holding(self.secret))

    def entries(self, stream: str) -> Iterator[LogEntry]:
        for entry in super().entries(stream):
            data = entry.data
            if stream == LEARN and self.secret.texts:
                data = without(self._erased, self.secret, entry)
            data = rewrite_texts(data, self._mask) if self.secret.is_in(data) else data
            if stream == LEARN or data == entry.data:
                yield entry._replace(data=data)  # A merge gives it its new digest.
            else:
                yield amend_entry(entry, data)

    def open(self, name: str) -> IO[bytes]:
        if not name.startswith(_BLOBS) or not self.secret.texts:
            return super().open(name)
        return BytesIO(self.secret.masked(super().open(name).read()))

    def _texts(self) -> Iterator[str]:
        for name in self.manifest.streams:
            for entry in super().entries(name):
                yield from strings_in(entry.data)
        for name in self.manifest.files:
            if name.startswith(_BLOBS):
                yield super().open(name).read().decode(errors="replace")
