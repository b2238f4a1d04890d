"""Look for a text in every byte of a folder, and within every compressed file."""

import gzip
from io import BytesIO
from zipfile import ZipFile

import pyarrow.parquet as pq

from tests.support import every_file


def holding(folder, text):
    forms = [text.lower().encode(encoding) for encoding in ("utf-8", "utf-16-le")]
    return sorted(
        str(path.relative_to(folder))
        for path, content in every_file(folder).items()
        if any(form in part.lower() for part in (bytes(path), *_parts(content)) for form in forms)
    )


def _parts(content):
    yield content
    if content.startswith(b"\x1f\x8b"):
        yield from _parts(gzip.decompress(content))
    elif content.startswith(b"PK\x03\x04"):
        with ZipFile(BytesIO(content)) as archive:
            for name in archive.namelist():
                yield from _parts(archive.read(name))
    elif content.startswith(b"PAR1"):
        yield repr(pq.read_table(BytesIO(content)).to_pylist()).encode()
