"""Keeps each request within the model's context window."""

from contextlib import suppress

from mmd.errors import ContextOverflow, ModelError
from mmd.events import ContextUsed
from mmd.messages import UserMessage
from mmd.models.base import SMALL_REQUEST_TOKENS, Reply, Request, UnexplainedRejection
from mmd.session.context import RunContext
from mmd.session.history import tokens_of
from mmd.session.state import RequestPrefix
from mmd.turn.compaction import compact
from mmd.turn.request import send_until_well_formed

_NEARLY_FULL = 0.8
_SHRINKS = (1.0, 0.5, 0.25)
"""The share of the window to aim for after each overflow, since estimates can be far off."""
_WORTH_A_GUESS = 500
"""The fewest tokens to summarise for a rejection that may be no overflow at all."""


async def request_within_window(
    context: RunContext, prefix: RequestPrefix, question: UserMessage
) -> Reply:
    """Request the model's next reply, summarising the conversation first if it must."""
    session = context.session
    try:
        return await _request_or_compact(context, prefix, question)
    except ContextOverflow as overflow:
        if session.history.messages[-1] is not question:
            raise
        raise ContextOverflow(f"the question is too long for the model: {overflow}") from None


async def _request_or_compact(
    context: RunContext, prefix: RequestPrefix, question: UserMessage
) -> Reply:
    model = context.session.model
    shares = iter(_SHRINKS)
    if window := model.context_window:
        _require_room(question, window)
        if _size(context, prefix) > window * _NEARLY_FULL:
            await compact(context, window, question, worthwhile=window // 10)
    while True:
        try:
            return await _request(context, prefix)
        except ContextOverflow:
            window = size = _size(context, prefix)
            if model.context_window:  # the overflow may have told it
                _require_room(question, model.context_window)
                window = min(model.context_window, size)
            for share in shares:
                if await compact(context, int(window * share), question):
                    break
            else:
                raise
        except UnexplainedRejection:
            if not await _compact_in_case(context, prefix, question, next(shares, 0)):
                raise


async def _compact_in_case(
    context: RunContext, prefix: RequestPrefix, question: UserMessage, share: float
) -> bool:
    """Summarise a long conversation that was rejected: servers word an overflow in many ways."""
    size = _size(context, prefix)
    if share and size >= SMALL_REQUEST_TOKENS:
        with suppress(ModelError):  # the rejection itself tells the user more
            return await compact(context, int(size * share), question, _WORTH_A_GUESS)
    return False


def _require_room(question: UserMessage, window: int) -> None:
    """Refuse a question that no summary could make room for."""
    if _at_least(tokens_of(question)) > window:
        raise ContextOverflow(f"its context window is {window} tokens")


def _at_least(estimate: int) -> int:
    """Return the fewest tokens that a text of this estimated size can well have."""
    return estimate // 2


def _size(context: RunContext, prefix: RequestPrefix) -> int:
    session = context.session
    estimate = session.history.tokens
    if session.unestimated_tokens is None:
        session.unestimated_tokens = prefix.estimate_tokens()
    return max(estimate + session.unestimated_tokens, _at_least(estimate))


async def _request(context: RunContext, prefix: RequestPrefix) -> Reply:
    session = context.session
    history = session.history
    request = Request(
        prefix.system,
        history.messages,
        prefix.specs,
        session.agent.output_schema,
        _size(context, prefix),
        shown=context.streams,
    )
    context.doing("thinking")
    reply, usage = await send_until_well_formed(context, request)
    history.mark_delivered()
    session.unestimated_tokens = usage.input_tokens - history.tokens
    if session.is_top and (window := session.model.context_window):
        context.emit(ContextUsed(usage.total, window, session.tree.usage.total.cost))
    return reply
