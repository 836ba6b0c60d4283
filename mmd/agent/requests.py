"""Sends a request to the model, and accounts for it."""

import asyncio

from mmd.agent.history import tokens_of
from mmd.agent.work import Work
from mmd.errors import ContextOverflow, MmError
from mmd.events import Event, Text, Thought
from mmd.messages import Usage, estimate_tokens
from mmd.models.base import Reply, Request


async def send(work: Work, request: Request, purpose: str = "") -> tuple[Reply, Usage]:
    """What the server does not count is estimated, so that a budget holds anyway."""
    session = work.session
    session.journal.commit()
    received: list[str] = []

    def emit(event: Event) -> None:
        if isinstance(event, Text | Thought):
            received.append(event.text)
        work.emit(event)

    def estimate(at_least: int = 0) -> Usage:
        output = max(at_least, estimate_tokens("".join(received)))
        return Usage(request.tokens, output, estimated=True)

    with work.step("model", session.record.model, purpose) as step:
        try:
            reply = await session.model.complete(request, emit)
        except ContextOverflow:  # turned away unread
            raise
        except (MmError, asyncio.CancelledError):
            step.count(session.agent.name, estimate())
            raise
        usage = reply.usage
        if usage is None or not usage.total:
            usage = estimate(tokens_of(reply.message))
        step.count(session.agent.name, usage)
    return reply, usage
