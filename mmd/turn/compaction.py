"""Makes room in the context window by summarising the older part of a conversation."""

from collections.abc import Iterator, Sequence

from mmd.errors import ContextOverflow, ModelError
from mmd.messages import (
    AssistantMessage,
    Message,
    Summary,
    ToolResult,
    UserMessage,
    estimate_tokens,
    join,
)
from mmd.models.base import SMALL_REQUEST_TOKENS, Request, UnexplainedRejection
from mmd.session.context import RunContext
from mmd.session.history import text_of, tokens_of
from mmd.turn.request import send

# Shares of the window.
_KEPT = 1 / 4
"""For the recent messages, which stay as they are."""
_UNREAD = 1 / 2
"""For the newest results, which the model has yet to read."""
_PIECE = 1 / 2
"""For the part of the conversation that one request summarises."""
_SUMMARY = 1 / 8

_SMALLEST_WINDOW = 256
_CUT_OFF_RETRIES = 1
_SPEAKERS = {UserMessage: "User", AssistantMessage: "Assistant", ToolResult: "Tool"}
_INSTRUCTIONS = (
    "Summarise this conversation, so that the assistant can carry on from the summary alone. "
    "Keep the user's wishes, decisions, names, paths and figures, what was done and what is left."
)


class SummaryCutOff(ModelError):
    def __init__(self) -> None:
        super().__init__("the summary was cut off by the model's token limit")


async def compact(
    context: RunContext, window: int, question: UserMessage | None = None, worthwhile: int = 1
) -> bool:
    """Summarise, and return whether there was enough for it. `question` stays word for word."""
    session = context.session
    messages = session.history.messages
    start = _start_of_kept(messages, window, question) if question else len(messages)
    older = [message for message in messages[:start] if message is not question]
    if sum(map(tokens_of, older)) < worthwhile:
        return False
    context.doing("summarising the conversation")
    summary = await _summary(context, messages[:start], window)
    summary = f"A summary of the conversation so far:\n{summary}"
    if question and not any(message is question for message in messages[start:]):
        summary = join(summary, f"Carry on with the user's request:\n{question.content}")
    session.history.add(Summary(summary, len(messages) - start))
    session.unestimated_tokens = None
    session.notify(f"summarised {start} earlier messages to make room")
    return True


async def _summary(context: RunContext, messages: Sequence[Message], window: int) -> str:
    """Summarise, in smaller pieces after each overflow: `window` may be only a guess."""
    cut_offs = 0
    while True:
        try:
            return await _summary_by_pieces(context, messages, window)
        except UnexplainedRejection:
            piece = min(int(window * _PIECE), sum(map(tokens_of, messages)))
            if piece < SMALL_REQUEST_TOKENS:
                raise
            window = piece
        except (ContextOverflow, SummaryCutOff) as overflow:
            window //= 2
            cut_offs += isinstance(overflow, SummaryCutOff)
            if window < _SMALLEST_WINDOW or cut_offs > _CUT_OFF_RETRIES:
                raise ModelError(f"the conversation cannot be summarised: {overflow}") from None


async def _summary_by_pieces(context: RunContext, messages: Sequence[Message], window: int) -> str:
    summary = ""
    for piece in _pieces(messages, int(window * _PIECE)):
        text = join(summary and f"Summary of what came before:\n{summary}", piece, _INSTRUCTIONS)
        request = Request("", [UserMessage(text)], tokens=estimate_tokens(text), shown=False)
        reply, _ = await send(context.unstreamed(), request, "summary")
        if reply.cut_off:
            raise SummaryCutOff
        if not reply.message.text.strip():
            raise ModelError("the conversation is too long, and the model gave no summary of it")
        summary = _clipped(reply.message.text, int(window * _SUMMARY))
    return summary


def _start_of_kept(messages: Sequence[Message], window: int, question: UserMessage) -> int:
    """Return the index of the first message that is kept. A result stays with its call."""
    start = len(messages) - (messages[-1] is question)
    used = 0
    for index in reversed(range(len(messages))):
        used += tokens_of(messages[index])
        if used > window * (_UNREAD if start == len(messages) else _KEPT):
            break
        if not isinstance(messages[index], ToolResult):
            start = index
    return start


def _pieces(messages: Sequence[Message], room: int) -> Iterator[str]:
    piece: list[str] = []
    used = 0
    for message in messages:
        images = () if isinstance(message, AssistantMessage) else message.images
        text = f"{_SPEAKERS[type(message)]}: {_clipped(text_of(message), room)}"
        text += " [an image]" * len(images)
        if piece and used + estimate_tokens(text) > room:
            yield join(*piece)
            piece = []
            used = 0
        piece.append(text)
        used += estimate_tokens(text)
    yield join(*piece)


def _clipped(text: str, tokens: int) -> str:
    """Cut the middle out of a text that is longer than `tokens`."""
    size = estimate_tokens(text)
    if size <= tokens:
        return text
    half = len(text) * tokens // size // 2
    return f"{text[:half]}\n[…]\n{text[len(text) - half :]}"
