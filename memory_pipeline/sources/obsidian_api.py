"""List and read a vault through Obsidian's Local REST API plugin. Nothing is ever written."""

import os
import ssl
from functools import cache
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import HTTPRedirectHandler, OpenerDirector, ProxyHandler, Request, build_opener

import msgspec

from memory_pipeline.errors import InputError, ServiceError
from memory_pipeline.sources.places import Place

KEY = "OBSIDIAN_API_KEY"

_SECONDS = 20
_MAX_LISTING = 16 << 20


class _Listing(msgspec.Struct):
    files: list[str]


class _NoRedirects(HTTPRedirectHandler):
    """The key goes to the server that was named, and to no other."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def names_in(folder: Place) -> list[str]:
    """A folder's files, and its folders with a `/` at their end."""
    try:
        return msgspec.json.decode(_get(f"{folder.shown}/", _MAX_LISTING), type=_Listing).files
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{folder.shown} does not list its files as Obsidian's Local REST API does.\n"
            "Check the port. To learn a web page, save it as Markdown or text."
        ) from error


def fetch(file: Place, most: int) -> bytes:
    return _get(file.shown, most)


def _get(address: str, most: int) -> bytes:
    scheme, _, host, path = address.split("/", 3)
    server = f"{scheme}//{host}"
    request = Request(f"{server}/{quote(path)}", headers={"Authorization": f"Bearer {_key()}"})
    try:
        with _opener().open(request, timeout=_SECONDS) as response:
            content: bytes = response.read(most)
            if response.length and len(content) < most:
                raise IncompleteRead(content)
            return content
    except HTTPError as error:
        error.close()
        if error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            remedy = "Copy it again from the settings of the Local REST API plugin."
            raise InputError(f"{server} refused the key in {KEY}.\n{remedy}") from error
        kind = InputError if error.code == HTTPStatus.NOT_FOUND else ServiceError
        raise kind(f"{server} answered /{path} with the status {error.code}.") from error
    except (OSError, HTTPException, UnicodeError) as error:
        cause = getattr(error, "reason", error)
        remedy = "Check that Obsidian is running, with the Local REST API plugin on that port."
        if isinstance(error.__context__, ssl.SSLCertVerificationError):
            remedy = "Set SSL_CERT_FILE to the plugin's certificate, or use its HTTP port."
        raise ServiceError(f"Cannot read from {server}: {cause}.\n{remedy}") from error


def _key() -> str:
    key = os.environ.get(KEY, "").strip().removeprefix("Bearer ")
    if not (key and key.isascii() and key.isprintable()):
        raise InputError(f"Set {KEY} to the key in the settings of Obsidian's Local REST API.")
    return key


@cache
def _opener() -> OpenerDirector:
    return build_opener(ProxyHandler({}), _NoRedirects)
