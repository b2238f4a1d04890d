"""Get one reply from the model: reserve, log the intent, call, and keep the receipt."""

import json
from collections.abc import Callable

from memory_pipeline.agents.conversation import STALE_THINKING, Conversation, estimate_tokens
from memory_pipeline.agents.errors import AgentError
from memory_pipeline.agents.providers import Call, CallError, ModelProvider
from memory_pipeline.agents.replies import usage_of
from memory_pipeline.agents.transcript import Transcript
from memory_pipeline.domain.agent_events import CallAnswered, CallFailed
from memory_pipeline.domain.errors import PoimenError, ServiceError
from memory_pipeline.system.processes import Deadline

DELAYS = (1.0, 2.0, 4.0)


class Caller:
    def __init__(
        self, provider: ModelProvider, transcript: Transcript, make_call: Callable[..., Call]
    ) -> None:
        self._provider, self._transcript, self._make_call = provider, transcript, make_call
        self.receipt = ""
        """The blob of the latest reply."""

    def ask(self, conversation: Conversation) -> object:
        delays, delay = list(DELAYS), 0.0
        while True:
            match self._transcript.advance() or self._call(conversation, delay):
                case CallAnswered(receipt=receipt):
                    self.receipt = receipt
                    conversation.turns += 1
                    return self._transcript.load(self.receipt)
                case CallFailed(fault="context", reason=reason):
                    conversation.make_room(reason)
                    delay = 0
                case CallFailed(fault="rejected", reason=reason) if STALE_THINKING.search(reason):
                    # What came before has changed, as by a purge, or the key is another account's.
                    if not conversation.drop_thinking():
                        raise AgentError("rejected", reason)
                    delay = 0
                case CallFailed(is_transient=True, retry_after=asked) if delays:
                    delay = delays.pop(0)
                    delay = delay if asked is None else asked
                case CallFailed(fault=fault, reason=reason):
                    raise AgentError(fault, reason)

    def _call(self, conversation: Conversation, delay: float) -> CallAnswered | CallFailed:
        transcript, budget = self._transcript, self._transcript.budget
        deadline = budget.deadline()
        _wait(delay, deadline)
        request, reserved = conversation.request(), 0
        if self._provider.max_tokens:
            prompt = estimate_tokens(request)
            wanted = conversation.prompt.max_tokens or self._provider.max_tokens
            request["max_tokens"] = budget.longest_reply(prompt, wanted)
            reserved = prompt + request["max_tokens"]
        transcript.intend(None, reserved)
        call = self._make_call(request=request, turn=conversation.turns, deadline=deadline)
        place = transcript.agent, transcript.call
        event: CallAnswered | CallFailed
        try:
            with transcript.timing(deadline):
                receipt = dict(self._provider.complete(call))
        except PoimenError as raised:
            error = _as_call_error(raised)
            event = CallFailed(
                *place,
                error.fault,
                str(error),
                error.is_transient,
                error.retry_after,
                deadline.elapsed(),
                reserved if error.is_billed else 0,
            )
        else:
            kept = transcript.keep("reply", json.dumps(receipt).encode())
            usage = usage_of(receipt)
            tokens = usage.total() if usage else reserved
            event = CallAnswered(*place, kept, deadline.elapsed(), tokens, usage)
        transcript.record(event)
        return event


def _wait(seconds: float, deadline: Deadline) -> None:
    if seconds >= deadline.left():
        raise AgentError("budget", f"The next try is due in {seconds:.0f} s, after the time is up.")
    deadline.stop.wait(seconds)
    deadline.raise_if_stopped()


def _as_call_error(error: PoimenError) -> CallError:
    """What a user's own provider means by one of the public errors."""
    if isinstance(error, CallError):
        return error
    if isinstance(error, ServiceError):
        return CallError("provider", str(error), is_transient=True)
    return CallError("rejected", str(error))
