import pytest
from msgspec import Struct
from starlette.requests import Request

from memory_pipeline import InputError
from memory_pipeline.server.api.request_body import parse


class Count(Struct):
    project: str
    at_least: int = 0
    live: bool = False


def request(method, query=b""):
    return Request({"type": "http", "method": method, "query_string": query})


def test_a_query_string_takes_the_types_of_its_fields():
    parsed = parse(Count, request("GET", b"project=007&at_least=2&live=True"), b"")
    assert parsed == Count("007", 2, True)


def test_a_json_body_must_have_them_already():
    with pytest.raises(InputError, match="at_least"):
        parse(Count, request("POST"), b'{"project": "shop", "at_least": "2"}')
