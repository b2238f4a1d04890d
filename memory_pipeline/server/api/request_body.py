"""Read a request's body within a size limit, and parse it with errors that name the bad field.

FastAPI's own reader is not used. It reads the body before the token is checked, needs a JSON
Content-Type, and refuses an oversized body in plain text that names no field.
"""

import json
import re
from typing import TypeVar

import msgspec
from starlette.requests import ClientDisconnect, Request

from memory_pipeline.domain.errors import InputError, TooLargeError, suggestion
from memory_pipeline.redaction import redact

S = TypeVar("S", bound=msgspec.Struct)

MAX_BYTES = 8 << 20

_MAX_DEPTH, _MAX_TOKENS = 32, 200_000
_STRING_OR_BRACKET = re.compile(rb'"((?:[^"\\]++|\\.)*+)"?(\s*:)?|[\[\]{}]', re.S)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_UNSTORABLE_ESCAPE = re.compile(rb"\\u(?:0000|[dD][89a-fA-F])")


async def read(request: Request, max_bytes: int = MAX_BYTES) -> bytes:
    """Return a request's body, or raise `TooLargeError` as soon as it passes `max_bytes`."""
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                raise TooLargeError(
                    f"The body passes the limit of {max_bytes >> 20} MiB{_name_last_field(body)}. "
                    "Send less at a time."
                )
    except ClientDisconnect:
        raise InputError("The body was cut off.") from None
    return bytes(body)


def parse(struct_type: type[S], request: Request, body: bytes) -> S:
    """Convert the JSON body of a POST, or the query string of a GET (scalars only), to a struct."""
    is_json = request.method == "POST"
    fields = _decode(body) if is_json else _storable(dict(request.query_params))
    try:
        return msgspec.convert(fields, struct_type, strict=is_json)
    except msgspec.ValidationError as error:
        reason, _, place = redact(str(error)).text.rpartition(" - at ")
        if reason:
            field = place.replace("$.", "")
            raise InputError(f"Bad field {field[:200]}: {reason[:200]}.") from None
        unknown = re.search("unknown field `(.*)`", place)
        hint = f" {suggestion(unknown[1][:80], struct_type.__struct_fields__)}" if unknown else ""
        raise InputError(f"Bad request: {place[:200]}.{hint}") from None


def _decode(body: bytes) -> object:
    try:
        fields = json.loads(body.decode("utf-8-sig"))
        return _storable(fields) if _UNSTORABLE_ESCAPE.search(body) else fields
    except RecursionError:
        raise InputError(f"The body is nested too deeply{_name_last_field(body)}.") from None
    except json.JSONDecodeError as error:
        place = _name_last_field(error.doc[: error.pos].encode(errors="replace"))
        raise InputError(f"The body is not JSON{place}: {error}.") from None
    except ValueError as error:
        raise InputError(f"The body is not JSON: {str(error).partition(';')[0]}.") from None


def _storable(value: object) -> object:
    """Drop NUL and replace lone surrogates, which JSON can express but databases reject."""
    if isinstance(value, dict):
        return {_storable(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item) for item in value]
    if isinstance(value, str):
        return _UNSTORABLE.sub(lambda match: "" if match[0] == "\0" else "\ufffd", value)
    return value


def _name_last_field(prefix: bytes | bytearray) -> str:
    """Return a phrase naming the top-level field in which partial JSON ends or nests too deeply."""
    field, depth = b"", 0
    for number, token in enumerate(_STRING_OR_BRACKET.finditer(prefix)):
        if token[1] is None:
            depth += 1 if token[0] in b"[{" else -1
        elif depth == 1 and token[2]:
            field = token[1]
        if depth > _MAX_DEPTH or number > _MAX_TOKENS:
            break
    name = redact(field[:200].decode(errors="replace")).text
    return f" in the field `{name}`" if name else ""
