"""Sends one request to the model, and accounts for it."""

import asyncio

from msgspec.structs import replace

from mmd.errors import ConfigError, ContextOverflow, LimitReached, MmError, ModelError
from mmd.events import Event, Text, Thought
from mmd.messages import AssistantMessage, Message, Usage, UserMessage, estimate_tokens
from mmd.models.base import MalformedCall, Reply, Request
from mmd.models.text_calls import is_call_in_text
from mmd.session.context import RunContext
from mmd.session.history import tokens_of

_CORRECTIONS = 2
_CORRECTION = UserMessage(
    "",
    "Your tool call could not be read, so it did not run. Make the call again through the "
    "tool-calling interface, with valid JSON arguments. Do not write it as text.",
)


async def send_until_well_formed(context: RunContext, request: Request) -> tuple[Reply, Usage]:
    """Send a request, and ask again when the model garbles a call. Nothing keeps those tries."""
    session = context.session
    corrected = request
    for tries in range(1 + _CORRECTIONS):
        if tries:
            session.notify("the model's tool call could not be read; asking it again")
        try:
            reply, usage = await send(context, corrected)
        except MalformedCall as error:
            context.draft.clear()
            problem = str(error)
            correction: list[Message] = [_CORRECTION]
        else:
            if not is_call_in_text(request, reply):
                return reply, usage
            problem = "it wrote the call as text, which mm never runs"
            correction = [AssistantMessage(reply.message.text), _CORRECTION]
        corrected = replace(request, messages=[*request.messages, *correction])
    raise ModelError(f"the model {session.model_choice} could not make a tool call: {problem}")


async def send(context: RunContext, request: Request, purpose: str = "") -> tuple[Reply, Usage]:
    """Return the model's reply and its usage. A request with a `purpose` is not a step."""
    session = context.session
    if context.budget.limits_cost and not await session.model.has_price():
        raise ConfigError(
            f"limits.cost needs the price of {session.model_choice}, which mm does not know: "
            "set `price: {input: DOLLARS, output: DOLLARS}` in the agent file's `model`"
        )
    async with context.budget.request(request.tokens, is_step=not purpose):
        session.journal.commit_soon()
        with context.step("model", session.record.model, purpose) as step:
            reply, usage = await _complete(step, request)
    if reply.message.text and not request.shown:  # kept for a client that attaches later
        context.emit(Text(reply.message.text))
    return reply, usage


async def _complete(context: RunContext, request: Request) -> tuple[Reply, Usage]:
    """Get a reply and charge its usage. What the server does not count is estimated."""
    session = context.session
    words = context.draft
    thoughts: list[str] = []

    def emit(event: Event) -> None:
        if isinstance(event, Text):
            words.append(event.text)
        elif isinstance(event, Thought):
            thoughts.append(event.text)
        if request.shown or not isinstance(event, Text | Thought):
            context.emit(event)

    def estimate(at_least: int = 0) -> Usage:
        output = max(at_least, estimate_tokens("".join(thoughts + words)))
        return session.model.with_cost(Usage(request.tokens, output, estimated=True))

    def before_retry() -> None:
        if words or thoughts:
            context.count(session.agent.name, estimate())
            words.clear()
            thoughts.clear()
        context.budget.require_tokens()

    # Under a new name: `estimate` holds `request`, and a cycle would keep the session in memory.
    retryable = replace(request, before_retry=before_retry)
    try:
        reply = await session.model.complete(retryable, emit)
    except (ContextOverflow, LimitReached):  # turned away unread, or not sent again
        words.clear()
        raise
    except asyncio.CancelledError:
        context.count(session.agent.name, estimate())
        raise
    except MmError:
        spent = estimate()
        if spent.cost and not spent.output_tokens:  # providers don't bill what they turn away
            spent = replace(spent, cost=0.0)
        context.count(session.agent.name, spent)
        raise
    usage = reply.usage
    if usage is None or not usage.total:
        usage = estimate(tokens_of(reply.message))
    context.count(session.agent.name, usage)
    words.clear()
    return reply, usage
