"""Read runs so that a damaged one is named, and hides no other."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from msgspec import Struct

from memory_pipeline.domain.errors import InputError, StoreError, first_line
from memory_pipeline.redaction import redact
from memory_pipeline.workflow.runs import Run

T = TypeVar("T")


class Damage(Struct, frozen=True):
    run: str
    reason: str


class DamagedRunError(StoreError):
    """What is stored of one run cannot be read, or makes no sense."""


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Report a failure to read within the block as damage to the run of that name.

    Stored data that is wrong can make a fold or a decoder raise any kind of error.
    """
    try:
        yield
    except (InputError, DamagedRunError):
        raise
    except Exception as error:
        cause = str(error)
        if not isinstance(error, StoreError):
            cause = f"{type(error).__name__}: {first_line(error):.200}. Restore it from a backup."
        raise DamagedRunError(f"The run {name} is damaged. {redact(cause).text}") from error


def read_or_damage(run: Run, read: Callable[[Run], T]) -> T | Damage:
    try:
        with blaming(run.name):
            return read(run)
    except (InputError, DamagedRunError) as error:
        return Damage(run.name, str(error))


def read_each(runs: Iterable[Run], read: Callable[[Run], T], damaged: list[Damage]) -> Iterator[T]:
    """Yield what is read from each sound run, and add the others to `damaged`."""
    for run in runs:
        if isinstance(found := read_or_damage(run, read), Damage):
            damaged.append(found)
        else:
            yield found
