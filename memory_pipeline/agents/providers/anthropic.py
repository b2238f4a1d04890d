"""The Messages API, through Anthropic's SDK."""

from __future__ import annotations

import json
import math
import os
import re
import time
from concurrent.futures import wait
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any

from memory_pipeline.agents.conversation import STALE_THINKING
from memory_pipeline.agents.providers import CallError, ModelCall, Receipt
from memory_pipeline.agents.providers.model_config import MIN_THINKING_TOKENS, AnthropicModel
from memory_pipeline.domain.errors import InputError, first_line
from memory_pipeline.system.http.proxies import ProxySettingError, route_note

_OFF = ("disabled", "between_tools")
_NEAREST: dict[str | None, tuple[str, ...]] = {
    None: (),
    "disabled": ("disabled", "between_tools", "adaptive"),
    "between_tools": ("between_tools", "disabled", "adaptive"),
    "adaptive": ("adaptive", "enabled"),
    "enabled": ("enabled", "adaptive"),
}


def modes_to_try(model: AnthropicModel) -> tuple[str, ...]:
    """Return the mode that was set, and then the others that could serve, nearest first."""
    return _NEAREST["enabled" if isinstance(model.thinking, int) else model.thinking]


def with_thinking(body: dict[str, Any], model: AnthropicModel, mode: str | None) -> dict[str, Any]:
    """Return a request's body with one mode of thinking, and the effort that goes with it."""
    is_unwanted = mode == "adaptive" and model.thinking in _OFF
    if effort := model.effort or ("low" if is_unwanted else None):
        body = body | {"output_config": {**body.get("output_config", {}), "effort": effort}}
    if mode != "enabled":
        return body | {"thinking": {"type": mode}} if mode else body
    # A prompt, or the end of a budget, may allow a shorter reply than was set.
    longest, tokens = body["max_tokens"], model.thinking
    if not (isinstance(tokens, int) and tokens < longest):
        tokens = max(longest // 2, MIN_THINKING_TOKENS)
    fits = tokens < longest
    return body | {"thinking": {"type": mode, "budget_tokens": tokens}} if fits else body


if TYPE_CHECKING:
    from anthropic import APIStatusError

_KEY = "ANTHROPIC_API_KEY"
_TOO_LONG = re.compile(r"too long|exceed\w*\b.{0,30}\bcontext|context (window|length|limit)", re.I)
_THINKING = re.compile(r"\bthinking\b|between_tools|budget_tokens", re.I)
_PASSING = ("overloaded_error", "api_error", "rate_limit_error", "timeout_error")


class _ThinkingRefusedError(CallError):
    """The API does not take the request's mode of thinking."""


class AnthropicProvider:
    def __init__(self, model: AnthropicModel, *, sends_key: bool) -> None:
        self.name, self.max_tokens, self._model = model.model, model.max_tokens, model
        self._refused_modes: set[str] = set()
        key = os.environ.get(_KEY, "").strip() if sends_key else ""
        self._withheld = [] if sends_key else _custom_header_names()
        if not (key or model.base_url):
            raise InputError(f"{_KEY} is not set. Set it, or choose another provider.")
        if not re.fullmatch(r"[!-~]*", key):
            raise InputError(f"{_KEY} has a character that no key has. Copy it again.")
        # Given no key, the SDK would search the disk for credentials.
        self._key = key or "no-key"

    def complete(self, call: ModelCall) -> Receipt:
        """Call with the nearest mode of thinking that the model takes. A refusal is not billed."""
        body = self._body(call.request)
        for mode in modes_to_try(self._model):
            if mode in self._refused_modes:
                continue
            try:
                return self._send(with_thinking(body, self._model, mode), call)
            except _ThinkingRefusedError as refusal:
                if "messages." not in str(refusal):  # Otherwise only this conversation is unfit.
                    self._refused_modes.add(mode)
        return self._send(with_thinking(body, self._model, None), call)

    def _send(self, body: dict[str, Any], call: ModelCall) -> Receipt:
        from anyio.from_thread import start_blocking_portal

        # Only a task can be cancelled while it waits on a socket, and that ends the billing.
        with start_blocking_portal() as portal:
            streaming = portal.start_task_soon(self._translated, body)
            try:
                while not wait([streaming], timeout=0.05).done:
                    call.deadline.raise_if_stopped()
                    if call.deadline.has_passed():
                        raise CallError("budget", "Time ran out during a reply.", is_billed=True)
                return {**streaming.result(), "thinking": body.get("thinking")}
            finally:
                streaming.cancel()

    def _body(self, request: dict[str, Any]) -> dict[str, Any]:
        body = {name: value for name, value in request.items() if value}
        body |= {"model": self._model.model, "cache_control": {"type": "ephemeral"}}
        if wanted := body.get("output_config", {}).get("format"):
            try:
                strict = wanted | {"schema": _strict_schema(wanted["schema"])}
            except (ValueError, TypeError, AttributeError) as error:
                reason = f"The API cannot take the prompt's <output-schema>: {first_line(error)}."
                raise CallError("rejected", reason) from error
            body["output_config"] = body["output_config"] | {"format": strict}
        return body

    async def _translated(self, body: dict[str, Any]) -> Receipt:
        import anthropic
        import httpx2

        try:
            return await self._stream(body)
        except anthropic.APIStatusError as error:
            raise self._refused(error) from error
        except (anthropic.APITimeoutError, httpx2.TimeoutException) as error:
            silence = f"The API said nothing for {self._model.stall_seconds:g} s."
            raise CallError("provider", silence, is_transient=True, is_billed=True) from error
        except (anthropic.APIConnectionError, httpx2.TransportError) as error:
            cause = error.__cause__ if isinstance(error, anthropic.APIError) else error
            if isinstance(cause, ProxySettingError):
                raise CallError("rejected", f"{cause}.") from error
            reason = f"The connection to the API failed: {first_line(cause or error)}."
            if isinstance(error, anthropic.APIError):
                reason += route_note(str(error.request.url))
            is_billed = not isinstance(cause, httpx2.ConnectError)
            raise CallError("provider", reason, is_transient=True, is_billed=is_billed) from error
        except httpx2.InvalidURL as error:
            raise CallError("rejected", f"The API's address is wrong: {error}.") from error
        except Exception as error:  # The SDK takes a stream's form on trust.
            reason = f"The API's reply is incomplete or malformed: {first_line(error)}."
            raise CallError("provider", reason, is_transient=True, is_billed=True) from error

    async def _stream(self, body: dict[str, Any]) -> Receipt:
        from anthropic import AsyncAnthropic, DefaultAsyncHttpxClient, omit

        from memory_pipeline.system.http.client import AsyncProxyTransport

        client = AsyncAnthropic(
            api_key=self._key,
            base_url=self._model.base_url,
            default_headers=dict.fromkeys(self._withheld, omit),  # type: ignore[arg-type]
            timeout=self._model.stall_seconds,
            max_retries=0,  # The loop retries, so that each try is logged and budgeted.
            open_telemetry=False,
            http_client=DefaultAsyncHttpxClient(transport=AsyncProxyTransport()),
        )
        message = _Message()
        async with client, await client.messages.create(**body, stream=True) as stream:
            async for event in stream:
                message.apply(event.to_dict(warnings=False))
        return message.receipt()

    def _refused(self, error: APIStatusError) -> CallError:
        """An error in mid-stream has the status 200, and is told by its type."""
        status, body = error.status_code, error.body
        detail = body.get("error") if isinstance(body, dict) else None
        detail = detail if isinstance(detail, dict) else {"message": error.message}
        said = " ".join(str(detail.get("message")).replace(self._key, "[key]").split())
        reason = f"The API answered {detail.get('type', 'an error') if status == 200 else status}"
        reason += f": {said[:300].rstrip('.')}."
        if status == 413 or (status in (200, 400) and _TOO_LONG.search(said)):
            return CallError("context", reason)
        if status == 400 and _THINKING.search(said) and not STALE_THINKING.search(said):
            return _ThinkingRefusedError("rejected", reason)
        if status == 200 and detail.get("type") in _PASSING:
            return CallError("provider", reason, is_transient=True, is_billed=True)
        if status in (408, 409, 429) or status >= 500:
            delay = _seconds(error.response.headers.get("retry-after", ""))
            return CallError("provider", reason, is_transient=True, retry_after=delay)
        return CallError("rejected", f"{reason} Check {_KEY}." if status in (401, 403) else reason)


class _Message:
    """A stream's events as one message.

    The SDK's own would complete a tool's unfinished arguments by guessing, and lose the whole reply
    over malformed ones. Here such arguments stay the text that they were.
    """

    def __init__(self) -> None:
        self._message: dict[str, Any] = {}
        self._blocks: dict[int, dict[str, Any]] = {}

    def apply(self, event: dict[str, Any]) -> None:
        match event:
            case {"type": "message_start", "message": message}:
                self._message = message
            case {"type": "content_block_start", "index": index, "content_block": block}:
                self._blocks[index] = block
            case {"type": "content_block_delta", "index": index, "delta": delta}:
                block = self._blocks[index]
                for name in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    block[name] = (block.get(name) or "") + delta[name]
            case {"type": "message_delta", "delta": delta}:
                counts = {name: n for name, n in (event.get("usage") or {}).items() if n}
                usage = (self._message.get("usage") or {}) | counts
                self._message |= delta | {"usage": usage or None}

    def receipt(self) -> Receipt:
        if not self._message.get("stop_reason"):
            raise EOFError("it was cut off")
        for block in self._blocks.values():
            if arguments := block.pop("partial_json", ""):
                block["input"] = arguments
                with suppress(ValueError, RecursionError):
                    parsed = json.loads(arguments)
                    json.dumps(parsed, allow_nan=False)  # No request could carry NaN back.
                    block["input"] = parsed
        return self._message | {"content": list(self._blocks.values())}


def _strict_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Return an output schema within the part of JSON Schema that the API takes."""
    from anthropic import transform_schema

    if "definitions" in schema:  # The SDK knows only their newer name.
        schema = json.loads(json.dumps(schema).replace('"#/definitions/', '"#/$defs/'))
        schema["$defs"] = schema.pop("definitions") | schema.get("$defs", {})
    return transform_schema(schema)


def _seconds(retry_after: str) -> float | None:
    """The header holds a delay or a date."""
    with suppress(ValueError):
        return seconds if 0 <= (seconds := float(retry_after)) < math.inf else None
    with suppress(ValueError):
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    return None


def _custom_header_names() -> list[str]:
    """Return the names of the headers that the SDK adds from the environment, as for a gateway."""
    lines = os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").split("\n")
    return [line.partition(":")[0].strip() for line in lines if ":" in line]
