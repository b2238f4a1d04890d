"""The request by which a client learns whether a project is its repository's."""

from typing import Annotated

from msgspec import Meta, Struct

from memory_pipeline.memory.operations import Request

_Address = Annotated[str, Meta(min_length=1, max_length=1000)]


class Claim(Request, frozen=True):
    route = "/memory/claim"

    addresses: Annotated[list[_Address], Meta(min_length=1, max_length=100)]
    """Each `host/path` that the repository's origin has had."""


class Claimed(Struct, frozen=True):
    is_ours: bool
