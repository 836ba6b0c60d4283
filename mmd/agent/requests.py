"""Sends a request to the model, and accounts for it."""

import asyncio

from msgspec.structs import replace

from mmd.agent.history import tokens_of
from mmd.agent.work import Work
from mmd.errors import ContextOverflow, LimitReached, MmError
from mmd.events import Event, Text, Thought
from mmd.messages import Usage, estimate_tokens
from mmd.models.base import Reply, Request


async def send(work: Work, request: Request, purpose: str = "") -> tuple[Reply, Usage]:
    """What the server does not count is estimated, so that a budget holds anyway."""
    session, words = work.session, work.draft
    if session.lineage.chain:
        session.journal.commit()  # a relay is a call, and so is stored before it runs
    else:
        session.journal.commit_soon()
    thoughts: list[str] = []

    def emit(event: Event) -> None:
        if isinstance(event, Text):
            words.append(event.text)
        elif isinstance(event, Thought):
            thoughts.append(event.text)
        work.emit(event)

    def estimate(at_least: int = 0) -> Usage:
        output = max(at_least, estimate_tokens("".join(thoughts + words)))
        return Usage(request.tokens, output, estimated=True)

    def before_retry() -> None:
        if words or thoughts:
            step.count(session.agent.name, estimate())
            words.clear()
            thoughts.clear()
        work.budget.require_tokens()

    # Under a new name: `estimate` holds `request`, and a cycle would keep the session in memory.
    retryable = replace(request, before_retry=before_retry)
    with work.step("model", session.record.model, purpose) as step:
        try:
            reply = await session.model.complete(retryable, emit)
        except (ContextOverflow, LimitReached):  # turned away unread, or not sent again
            words.clear()
            raise
        except (MmError, asyncio.CancelledError):
            step.count(session.agent.name, estimate())
            raise
        usage = reply.usage
        if usage is None or not usage.total:
            usage = estimate(tokens_of(reply.message))
        step.count(session.agent.name, usage)
    words.clear()
    return reply, usage
