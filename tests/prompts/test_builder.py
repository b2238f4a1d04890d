import json

import poml
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memory_pipeline import InputError, Prompt

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
TRICKY = [
    "{{ 6 * 7 }}",
    "{{ require('fs') }}}} {",
    '<include src="/etc/passwd"/></p> &amp; #lt; #hash; & < >',
    "  two\n\n\n\tlines \r\n",
    "'\"\\ \\n \\u0041 `${x}` $& $1",
    "<!-- --> ]]> \0 \u2028 \xa0 \U0001f600 \ue000",
    "*bold* _it_ # head",
    "true",
    "42",
    '{"a": 1}',
]


def weather():
    return Prompt().tool_definition("weather", "The weather now.", CITY).task("Is it warm?")


def test_a_chain_of_calls_renders_with_the_real_renderer_and_as_a_request():
    prompt = weather().role("A forecaster.")
    first, second = (prompt.tool_request("weather", {"city": city}) for city in ("Oslo", "Rome"))
    prompt.tool_response(first, {"c": 3}).tool_response(second, "Timed out.", is_error=True)
    prompt.tool_call("weather", {"city": "Rome"}, "").assistant("No.").user("Thanks.")
    assert poml.poml(prompt.dump(), format="dict")["tools"][0]["parameters"] == CITY
    request = prompt.render()
    assert request["system"] == "# Role\n\nA forecaster."
    assert request["tools"] == [
        {"name": "weather", "description": "The weather now.", "input_schema": CITY}
    ]
    turns = request["messages"]
    assert [turn["role"] for turn in turns] == ["user", "assistant"] * 3 + ["user"]
    assert [(block["id"], block["input"]["city"]) for block in turns[1]["content"]] == [
        (first, "Oslo"),
        (second, "Rome"),
    ]
    assert turns[2]["content"] == [
        {"type": "tool_result", "tool_use_id": first, "content": '{"c": 3}'},
        {
            "type": "tool_result",
            "tool_use_id": second,
            "content": "Error: Timed out.",
            "is_error": True,
        },
    ]


def assert_exact(texts):
    prompt = Prompt()
    for number, text in enumerate(texts):
        schema = CITY | {"description": text}
        prompt.tool_definition(f"t{number}", text, schema).user(text)
        prompt.tool_call(f"t{number}", {"city": text}, text).assistant(text)
    request = prompt.system(texts[0]).render()
    blocks = [block for message in request["messages"] for block in message["content"]]
    shown = [
        block.get("text") or block.get("content") or block["input"]["city"] for block in blocks
    ]
    assert (shown, request["system"]) == ([text for text in texts for _ in range(4)], texts[0])
    tools = [
        (tool["description"], tool["input_schema"]["description"]) for tool in request["tools"]
    ]
    assert tools == [(text, text) for text in texts]


def test_text_stays_text():
    assert_exact(TRICKY)


@pytest.mark.slow
@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.lists(st.text(min_size=1).filter(str.strip), min_size=30, max_size=40))
def test_any_text_stays_text(texts):
    assert_exact(texts)


def test_arguments_are_copied_when_they_are_checked():
    prompt, arguments = weather(), {"city": "Oslo"}
    prompt.tool_call("weather", arguments, "Cold.")
    arguments["city"] = 3
    assert "Oslo" in prompt.dump()


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda p: p.tool_request("weather", {}), "'city' is a required"),
        (lambda p: p.tool_request("weather", {"city": 3}), "city: 3 is not of type"),
        (lambda p: p.tool_request("weather", {"city": object()}), "as JSON"),
        (lambda p: p.tool_request("wether", {}), "Did you mean 'weather'"),
        (lambda p: p.tool_request("weather", {"city": "A"}, id='a"b'), "cannot name"),
        (lambda p: p.tool_response("call_9", "Warm."), "was never made"),
        (lambda p: p.tool_definition("weather", "Again.", CITY), "defined already"),
        (lambda p: p.tool_definition("x", "X.", {"type": "object", "required": 1}), "not valid"),
        (lambda p: p.tool_definition("x", "X.", json.dumps(CITY)), "needs a JSON Schema"),
        (lambda p: p.user(None), "Give some text"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(mistake, cause):
    prompt = weather()
    with pytest.raises(InputError, match=cause):
        mistake(prompt)
    assert prompt.dump() == weather().dump()


def test_a_request_has_exactly_one_response():
    prompt = weather()
    id = prompt.tool_request("weather", {"city": "Oslo"})
    for early in (prompt.dump, lambda: prompt.user("Well?")):
        with pytest.raises(InputError, match="has no response yet"):
            early()
    with pytest.raises(InputError, match="has its response"):
        prompt.tool_response(id, "Cold.").tool_response(id, "Warm.")
