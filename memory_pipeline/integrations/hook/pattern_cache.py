"""Keep compiled regular expressions from one hook to the next.

Compiling them is a quarter of a hook's time, and `re` has no public way to store the result. So
this uses CPython's private names, does nothing where they are missing, and trusts only a file of
the same build. Without its file, a hook is only slower.
"""

import marshal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from memory_pipeline.files import write_whole

_COMPILER: Any = sys.modules.get("re._compiler")
_ENGINE: Any = sys.modules.get("_sre")


@contextmanager
def cached_patterns(file: Path) -> Iterator[None]:
    if not (hasattr(_COMPILER, "_sre") and hasattr(_COMPILER, "compile")):
        yield
        return
    known, translate = _load(file), _COMPILER.compile
    size = len(known)
    latest: list[Any] = []

    def assemble(pattern: str, flags: int, code: list[int], *groups: Any) -> Any:
        latest[:] = [pattern, int(flags), [*map(int, code)], *groups]
        return _ENGINE.compile(*latest)

    def compile(pattern: str, flags: int = 0) -> Any:
        if (pattern, flags) not in known:
            translate(pattern, flags)
            known[pattern, int(flags)] = [*latest]
        return _ENGINE.compile(*known[pattern, flags])

    _COMPILER.compile, _COMPILER._sre = (
        compile,
        SimpleNamespace(**vars(_ENGINE) | {"compile": assemble}),
    )
    try:
        yield
    finally:
        _COMPILER.compile, _COMPILER._sre = translate, _ENGINE
    if len(known) > size and file.parent.parent.is_dir():
        with suppress(OSError):
            body = marshal.dumps(known)
            write_whole(file, _seal(body) + body, durable=False)


def _load(file: Path) -> dict[tuple[str, int], list[Any]]:
    with suppress(OSError):
        content = file.read_bytes()
        seal, body = content[:32], content[32:]
        if seal == _seal(body):
            return dict(marshal.loads(body))
    return {}


def _seal(body: bytes) -> bytes:
    """Tells a file that is damaged, or of another Python."""
    return sha256(sys.version.encode() + body).digest()
