"""Read a request into its type, or say which field is at fault."""

import json
import re
from collections.abc import Mapping
from typing import TypeVar

import msgspec
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest

from memory_pipeline.domain.errors import InputError, TooLargeError, suggestion
from memory_pipeline.memory.operations import Request
from memory_pipeline.redaction import redact

R = TypeVar("R", bound=Request)

MAX_BODY_BYTES = 8 << 20
_DEEPEST = 32
_TOKEN = re.compile(rb'"((?:[^"\\]++|\\.)*+)"?(\s*:)?|[\[\]{}]', re.S)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_UNSTORABLE_ESCAPE = re.compile(rb"\\u(?:0000|[dD][89a-fA-F])")
_MOST_TOKENS = 200_000


async def read_body(http: HttpRequest, limit: int) -> bytes:
    body = bytearray()
    try:
        async for piece in http.stream():
            body += piece
            if len(body) > limit:
                raise TooLargeError(
                    f"The body passes the limit of {limit >> 20} MiB{_within(body)}. "
                    "Send less at a time."
                )
    except ClientDisconnect:
        raise InputError("The body was cut off.") from None
    return bytes(body)


def from_body(body: bytes, kind: type[R]) -> R:
    try:
        fields = json.loads(body.decode("utf-8-sig"))
        if _UNSTORABLE_ESCAPE.search(body):
            fields = _storable(fields)
    except RecursionError:
        raise InputError(f"The body is nested too deeply{_within(body)}.") from None
    except json.JSONDecodeError as error:
        place = _within(error.doc[: error.pos].encode(errors="replace"))
        raise InputError(f"The body is not JSON{place}: {error}.") from None
    except ValueError as error:
        raise InputError(f"The body is not JSON: {str(error).partition(';')[0]}.") from None
    return _converted(fields, kind)


def from_query(parameters: Mapping[str, str], kind: type[R]) -> R:
    return _converted(_storable(dict(parameters)), kind)


def _converted(fields: object, kind: type[R]) -> R:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        reason, _, place = redact(str(error)).text.rpartition(" - at ")
        if reason:
            raise InputError(
                f"Bad field {place.replace('$.', '')[:200]}: {reason[:200]}."
            ) from None
        unknown = re.search("unknown field `(.*)`", place)
        hint = f" {suggestion(unknown[1][:80], kind.__struct_fields__)}" if unknown else ""
        raise InputError(f"Bad request: {place[:200]}.{hint}") from None


def _storable(value: object) -> object:
    """JSON can spell NUL and halves of characters, which no database takes."""
    if isinstance(value, dict):
        return {_storable(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item) for item in value]
    if isinstance(value, str):
        return _UNSTORABLE.sub(lambda found: "" if found[0] == "\0" else "\ufffd", value)
    return value


def _within(start: bytes | bytearray) -> str:
    """Which top-level field the start of a body ends in, or is first too deep in."""
    field, depth = b"", 0
    for number, token in enumerate(_TOKEN.finditer(start)):
        if token[1] is None:
            depth += 1 if token[0] in b"[{" else -1
        elif depth == 1 and token[2]:
            field = token[1]
        if depth > _DEEPEST or number > _MOST_TOKENS:
            break
    name = redact(field[:200].decode(errors="replace")).text
    return f" in the field `{name}`" if name else ""
