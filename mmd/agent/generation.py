"""One request to a session's model: within the budget, and within the context window."""

from mmd.agent.compaction import compact
from mmd.agent.history import tokens_of
from mmd.agent.requests import send
from mmd.agent.session import Equipment
from mmd.agent.work import Work
from mmd.errors import ContextOverflow
from mmd.events import ContextUsed
from mmd.messages import Retraction, UserMessage
from mmd.models.base import Reply, Request

_NEARLY_FULL = 0.8
_SHRINKS = (1.0, 0.5, 0.25)
"""The share of the window to aim for after each overflow, since estimates can be far off."""


async def generate(work: Work, equipment: Equipment, question: UserMessage) -> Reply:
    session = work.session
    try:
        return await _generate(work, equipment, question)
    except ContextOverflow as overflow:
        if session.history.messages[-1] is not question:
            raise
        session.history.add(Retraction())  # or no later question would fit either
        raise ContextOverflow(f"the question is too long for the model: {overflow}") from None


async def _generate(work: Work, equipment: Equipment, question: UserMessage) -> Reply:
    model, shares = work.session.model, iter(_SHRINKS)
    if window := model.context_window:
        _require_room(question, window)
        if _size(work, equipment) > window * _NEARLY_FULL:
            await compact(work, window, question, worthwhile=window // 10)
    while True:
        try:
            return await _request(work, equipment)
        except ContextOverflow:
            window = size = _size(work, equipment)
            if model.context_window:  # the overflow may have told it
                _require_room(question, model.context_window)
                window = min(model.context_window, size)
            for share in shares:
                if await compact(work, int(window * share), question):
                    break
            else:
                raise


def _require_room(question: UserMessage, window: int) -> None:
    """Spares a conversation the summary that could not make its next question fit."""
    if _at_least(tokens_of(question)) > window:
        raise ContextOverflow(f"its context window is {window} tokens")


def _at_least(estimate: int) -> int:
    """The fewest tokens that a text of this estimated size can well have."""
    return estimate // 2


def _size(work: Work, equipment: Equipment) -> int:
    session, estimate = work.session, work.session.history.tokens
    if session.unestimated_tokens is None:
        session.unestimated_tokens = equipment.estimate_tokens()
    return max(estimate + session.unestimated_tokens, _at_least(estimate))


async def _request(work: Work, equipment: Equipment) -> Reply:
    session, history = work.session, work.session.history
    request = Request(
        equipment.system,
        history.messages,
        equipment.specs,
        session.agent.output_schema,
        _size(work, equipment),
        shown=work.speak is not None,
    )
    work.budget.start_request()
    work.doing("thinking")
    reply, usage = await send(work, request)
    session.unestimated_tokens = usage.input_tokens - history.tokens
    if work.speak and not session.lineage.chain and (window := session.model.context_window):
        work.emit(ContextUsed(usage.total, window))
    return reply
