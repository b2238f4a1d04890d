"""What can go wrong. Each message names the cause and, where there is one, the remedy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class PoimenError(Exception):
    """The base of every error that Poimen raises on purpose."""

    exit_status = 3


class CheckFailedError(PoimenError):
    """Data failed a check, and was not put to use."""

    exit_status = 1


class InputError(PoimenError, ValueError):
    """The caller's arguments, settings or text cannot be used."""

    exit_status = 2


class UnknownIdError(InputError):
    """No record has the id."""


class TooLargeError(InputError):
    """A request is larger than the server takes."""


class AccessError(PoimenError):
    """The caller's token does not allow this."""

    exit_status = 2


class AuthenticationError(AccessError):
    """The caller's token is missing, expired, revoked or not genuine."""


class StoreError(PoimenError):
    """The home, a log or an index cannot be read or written."""


class DiskError(StoreError):
    """The disk refuses: it is full, read-only or failing, or permission is missing."""


class ModelUnavailableError(PoimenError):
    """A model cannot be downloaded or loaded."""


class ServiceError(PoimenError):
    """A server that Poimen starts or calls does not answer."""


class RateLimitError(ServiceError):
    """The caller has used up an hour's requests of one kind."""

    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ConflictError(InputError):
    """A request with the same idempotency key was made before."""


@contextmanager
def disk_faults() -> Iterator[None]:
    """Report the operating system's errors, such as a full disk, as faults of the store."""
    try:
        yield
    except OSError as error:
        place = error.filename or "Poimen's home"
        raise DiskError(
            f"Cannot use {place}: {error.strerror or error}. "
            "Check its free space and permissions, then try again."
        ) from error


def ambiguous_id_error(prefix: str, ids: Iterable[str]) -> InputError:
    return InputError(f"Several ids start with {prefix}: {', '.join(ids)}. Give more of it.")


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a wrong word, or else all of them."""
    from difflib import get_close_matches

    known = sorted(choices)
    spellings = {choice.lower(): choice for choice in known}
    nearest = get_close_matches(word.lower(), spellings, n=1)
    return (
        f"Did you mean {spellings[nearest[0]]!r}?"
        if nearest
        else f"Choose from: {', '.join(known)}."
    )


def first_line(error: BaseException) -> str:
    """The gist of another library's error, for use inside one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__).rstrip(".")
