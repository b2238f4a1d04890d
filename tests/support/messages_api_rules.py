"""The rules by which the Messages API refuses a request, as its documentation gives them."""

import json
import re
from hashlib import sha256
from itertools import pairwise

FIELDS = {"model", "max_tokens", "messages", "system", "tools", "stream", "cache_control"}
OPTIONS = {"thinking", "output_config"}
THINKING = ("thinking", "redacted_thinking")
NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
BLOCK_FIELDS = {
    ("user", "text"): {"text"},
    ("user", "image"): {"source"},
    ("user", "tool_result"): {"tool_use_id", "content", "is_error"},
    ("assistant", "text"): {"text", "citations"},
    ("assistant", "tool_use"): {"id", "name", "input", "caller"},
    ("assistant", "thinking"): {"thinking", "signature"},
    ("assistant", "redacted_thinking"): {"data"},
}
NOT_IN_A_FORMAT = {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems"}


class Signatures:
    """Binds each thinking block to all that came before it, and to the thinking before it."""

    def __init__(self):
        self._issued, self._beside = set(), {}

    def sign(self, request, content):
        turns = [*request["messages"], {"role": "assistant", "content": content}]
        if count := len(of_type(content, *THINKING)):
            self._issued.update(list(_bindings(request, turns))[-count:])
        for block in of_type(content, "tool_use"):
            self._beside[block["id"]] = of_type(content, *THINKING)

    def violations(self, request):
        previous = None
        for block, prefix, before in _bindings(request, request["messages"]):
            # Thinking may be taken out from the start, but not from between other thinking.
            chains = {chain for *bound, chain in self._issued if bound == [block, prefix]}
            if not chains or (previous and before not in chains):
                yield (
                    "messages.1.content.0: Invalid `signature` in `thinking` block. "
                    "The block is bound to a different conversation."
                )
            previous = block
        for message in request["messages"]:
            kept = of_type(message["content"], *THINKING)
            for block in of_type(message["content"], "tool_use"):
                if kept and kept != self._beside.get(block["id"]):
                    yield "`thinking` blocks in the latest assistant message cannot be modified."


def _bindings(request, turns):
    """Yield each thinking block with a digest of its prefix, and the thinking block before it."""
    prefix = sha256(_canonical([request.get("system"), request.get("tools")]))
    before = None
    for turn in turns:
        for block in turn["content"]:
            if block["type"] in THINKING:
                yield _canonical(block), prefix.hexdigest(), before
                before = _canonical(block)
            elif block["type"] != "text" or block["text"].strip():
                prefix.update(_canonical([turn["role"], block]))


def _canonical(value):
    return json.dumps(value, sort_keys=True).encode()


def of_type(blocks, *kinds):
    return [block for block in blocks if block["type"] in kinds]


def violations(request):
    """Yield the errors that the API gives for a request, whatever the model."""
    yield from (f"{name}: unknown" for name in request.keys() - FIELDS - OPTIONS)
    if not request.get("stream"):
        yield "a long request must stream"
    if request["max_tokens"] < 1:
        yield "max_tokens must be at least 1"
    if not request.get("system", "unset").strip():
        yield "system: text content blocks must contain non-whitespace text"
    if json.dumps(request).count('"cache_control":') > 4:
        yield "a maximum of 4 blocks with cache_control may be provided"
    if re.search("[\ud800-\udfff]", json.dumps(request, ensure_ascii=False)):
        yield "the request body is not valid JSON: no low surrogate in string"
    yield from _thinking(request.get("thinking", {}), request["max_tokens"])
    yield from _tools(request.get("tools", []))
    yield from _format(request.get("output_config", {}).get("format", {}).get("schema"))
    yield from _turns(request["messages"])
    yield from _pairs(request["messages"])


def unsupported(request, modes):
    """Yield the errors from a model that supports only these thinking modes."""
    mode = request.get("thinking", {}).get("type")
    effort = request.get("output_config", {}).get("effort")
    if mode == "adaptive" and mode not in modes:
        yield "adaptive thinking is not supported on this model"
    if mode and mode not in modes:
        yield f'"thinking.type.{mode}" is not supported for this model.'
    if mode in ("disabled", "between_tools") and effort in ("xhigh", "max"):
        yield f"output_config.effort '{effort}' is not supported when thinking is disabled."


def _thinking(thinking, max_tokens):
    if (thinking.get("type") == "enabled") != ("budget_tokens" in thinking):
        yield "thinking.budget_tokens goes with the type enabled"
    if "budget_tokens" in thinking and not 1024 <= thinking["budget_tokens"] < max_tokens:
        yield "thinking.budget_tokens must be from 1024, and less than max_tokens"


def _tools(tools):
    names = [tool["name"] for tool in tools]
    if len(set(names)) < len(names) or not all(map(NAME.fullmatch, names)):
        yield "tools: names must be plain and unique"
    for schema in (tool["input_schema"] for tool in tools):
        if schema.get("type") != "object" or schema.keys() & {"oneOf", "allOf", "anyOf"}:
            yield "tools: input_schema must be an object, with no combination at the top level"


def _format(schema):
    if not isinstance(schema, dict):
        return
    if schema.get("type") == "object" and schema.get("additionalProperties") is not False:
        yield "output_config.format.schema: additionalProperties must be false"
    yield from (f"output_config.format.schema: {key}" for key in schema.keys() & NOT_IN_A_FORMAT)
    named = (schema.get(key, {}).values() for key in ("properties", "$defs", "definitions"))
    for part in [schema.get("items"), *schema.get("anyOf", []), *(s for v in named for s in v)]:
        yield from _format(part)


def _turns(messages):
    if messages[0]["role"] != "user":
        yield "the first message must be the user's"
    if messages[-1]["role"] != "user":
        yield "This model does not support assistant message prefill."
    for message in messages:
        content = message["content"]
        if not content or not all(block["text"].strip() for block in of_type(content, "text")):
            yield "content must not be empty"
        if of_type(content[-1:], *THINKING):
            yield "The final block in an assistant message cannot be `thinking`."
        for block in content:
            if block.keys() - {"type"} - BLOCK_FIELDS.get((message["role"], block["type"]), set()):
                yield f"{block['type']}: extra inputs are not permitted"
            if block.get("is_error") and not block["content"]:
                yield "tool_result: content cannot be empty if is_error is true"


def _pairs(messages):
    uses = [block for message in messages for block in of_type(message["content"], "tool_use")]
    ids = [block["id"] for block in uses]
    if not all(isinstance(block["input"], dict) for block in uses):
        yield "tool_use.input must be an object"
    if len(set(ids)) < len(ids) or not all(map(NAME.fullmatch, ids)):
        yield "tool_use ids must be plain and unique"
    nothing = {"content": []}
    for asking, answering in pairwise([nothing, *messages, nothing]):
        asked = [block["id"] for block in of_type(asking["content"], "tool_use")]
        first = [block.get("tool_use_id") for block in answering["content"][: len(asked)]]
        if first != asked or len(of_type(answering["content"], "tool_result")) != len(asked):
            yield f"each of {asked} must have its tool_result at the start of the next message"
