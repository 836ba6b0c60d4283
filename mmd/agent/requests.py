"""Sends a request to the model, and accounts for it."""

from mmd.agent.history import tokens_of
from mmd.agent.work import Work
from mmd.messages import Usage
from mmd.models.base import Reply, Request


async def send(work: Work, request: Request, purpose: str = "") -> tuple[Reply, Usage]:
    session = work.session
    session.journal.commit()
    with work.step("model", session.record.model, purpose) as step:
        reply = await session.model.complete(request, step.emit)
        usage = reply.usage
        if usage is None or not usage.total:  # a budget must hold on a server that won't count
            usage = Usage(request.tokens, tokens_of(reply.message), estimated=True)
        step.count(session.agent.name, usage)
    return reply, usage
