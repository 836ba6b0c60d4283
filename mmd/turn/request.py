"""Sends one request to the model, and accounts for it."""

import asyncio

from msgspec.structs import replace

from mmd.errors import ContextOverflow, LimitReached, MmError
from mmd.events import Event, Text, Thought
from mmd.messages import Usage, estimate_tokens
from mmd.models.base import Reply, Request
from mmd.session.context import RunContext
from mmd.session.history import tokens_of


async def send(context: RunContext, request: Request, purpose: str = "") -> tuple[Reply, Usage]:
    """Return the model's reply and its usage. A request with a `purpose` is not a step."""
    session = context.session
    async with context.budget.request(request.tokens, is_step=not purpose):
        session.journal.commit_soon()
        with context.step("model", session.record.model, purpose) as step:
            reply, usage = await _complete(step, request)
    if reply.message.text and not request.shown:  # kept for a client that attaches later
        context.emit(Text(reply.message.text))
    return reply, usage


async def _complete(context: RunContext, request: Request) -> tuple[Reply, Usage]:
    """What the server does not count is estimated, so that a budget holds anyway."""
    session, words = context.session, context.draft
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
        return Usage(request.tokens, output, estimated=True)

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
    except (MmError, asyncio.CancelledError):
        context.count(session.agent.name, estimate())
        raise
    usage = reply.usage
    if usage is None or not usage.total:
        usage = estimate(tokens_of(reply.message))
    context.count(session.agent.name, usage)
    words.clear()
    return reply, usage
