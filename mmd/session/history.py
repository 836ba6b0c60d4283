"""A session's conversation as its model sees it.

Every change is an entry in the journal, and applying the stored entries again gives the same state.
"""

import asyncio
from collections.abc import Callable, Iterable
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from mmclient import contract
from mmd.messages import (
    AssistantMessage,
    Entry,
    HookContext,
    Message,
    Redaction,
    Retraction,
    Summary,
    ToolResult,
    TurnEnd,
    TurnStart,
    UserMessage,
    estimate_tokens,
    join,
)
from mmd.store.journal import Journal

INTERRUPTED = "The call was interrupted. It may have run in part, in full or not at all."
_REDACTED = "The call ran, but its result is left out because the model's server refused it."
_LEFT_OUT = "[A text is left out here, because the model's server refused it.]"
_CANCELLED = "[The user cancelled this request. I will not carry on with it unless asked again.]"
_STOPPED = "[This request was interrupted before I had finished.]"
_TOKENS_AROUND_A_MESSAGE = 4
_TOKENS_OF_AN_IMAGE = 1600
_ENTRIES_AT_ONCE = 256


def text_of(message: Message) -> str:
    match message:
        case UserMessage():
            return message.content
        case AssistantMessage():
            calls = (f"\n[called {call.name} {call.arguments}]" for call in message.calls)
            return message.text + "".join(calls)
        case ToolResult():
            return message.text


def tokens_of(message: Message) -> int:
    images = () if isinstance(message, AssistantMessage) else message.images
    text = estimate_tokens(text_of(message))
    return text + len(images) * _TOKENS_OF_AN_IMAGE + _TOKENS_AROUND_A_MESSAGE


class _Checkpoint(Struct):
    """The state that a retraction goes back to."""

    messages: list[Message]
    length: int
    summary: UserMessage | None
    pending_context: str


class History:
    def __init__(self, journal: Journal, session_id: str) -> None:
        self.messages: list[Message] = []
        self.tokens = 0
        """An estimate for `messages`."""
        self.pending_context = ""
        """What hooks and mm have for the model, to be sent with the next question."""
        self.has_reply = False
        """Whether the model has said anything in the running turn."""
        self.has_calls = False
        """Whether it has called a tool in that turn."""
        self.was_taken_back = False
        """Whether the latest turn left nothing in the conversation."""
        self._journal = journal
        self._session_id = session_id
        self._in_turn = False
        self._before_question: _Checkpoint | None = None
        self._summary: UserMessage | None = None
        self._lasting_context: list[str] = []
        self._unread_output: list[str] = []
        self._awaited: dict[str, ToolResult | None] = {}
        self._undelivered: list[tuple[ToolResult, Callable[[], None]]] = []

    @classmethod
    async def restore(cls, journal: Journal, session_id: str, stored: Iterable[Entry]) -> Self:
        history = cls(journal, session_id)
        for count, entry in enumerate(stored, 1):
            history._apply(entry)
            if count % _ENTRIES_AT_ONCE == 0:
                await asyncio.sleep(0)
        history._close_open_calls()
        if history._in_turn:  # the daemon died in it
            ending = TurnEnd("interrupted", status=contract.FAILED)
            history.end_turn(ending, take_back=not history.has_reply)
        return history

    def add(self, entry: Entry) -> None:
        self._journal.add_entry(self._session_id, entry)
        self._apply(entry)

    def add_result(self, result: ToolResult, on_delivered: Callable[[], None] | None) -> None:
        """Add a call's result. `on_delivered` is called once a request has carried it."""
        self.add(result)
        if on_delivered:
            self._undelivered.append((result, on_delivered))

    def add_lasting_context(self, text: str) -> None:
        if text and text not in self._lasting_context:
            self.add(HookContext(text, lasting=True))

    def has_result_with(self, text: str) -> bool:
        """Return whether a call's result that the model still gets has this text in it."""
        known = (*self.messages, *self._awaited.values())
        return any(isinstance(each, ToolResult) and text in each.text for each in known)

    def mark_delivered(self) -> None:
        """Note that the model has read `messages`. A result that was summarised is not in them."""
        undelivered, self._undelivered = self._undelivered, []
        for result, on_delivered in undelivered:
            if any(message is result for message in reversed(self.messages)):
                on_delivered()

    def end_turn(self, ending: TurnEnd, *, take_back: bool, redact: bool = False) -> None:
        """Leave a conversation that the next question can follow."""
        self._close_open_calls()
        if take_back and self._before_question:
            self.add(Retraction())
        if redact:
            self.add(Redaction())
        self.was_taken_back = take_back
        self.add(ending)

    def transcript(self) -> str:
        """Return the questions and answers, without the work between them."""
        lines = []
        for message in self.messages:
            if message is self._summary:
                lines.append(text_of(message))
            elif isinstance(message, UserMessage) and message.text:
                lines.append(f"User: {message.text}")
            elif isinstance(message, AssistantMessage) and not (message.calls or message.withheld):
                lines.append(f"Assistant: {message.text}")
        return join(*lines)

    def _close_open_calls(self) -> None:
        """Give every call a result, so that none is run again and strict servers are content."""
        for call_id in [call_id for call_id, result in self._awaited.items() if result is None]:
            self.add(ToolResult(call_id, INTERRUPTED, failed=True))

    def _apply(self, entry: Entry) -> None:
        match entry:
            case UserMessage():
                self._apply_user_message(entry)
            case AssistantMessage():
                self._append(entry)
                self._awaited = dict.fromkeys(call.id for call in entry.calls)
                self.has_reply = True
                self.has_calls |= bool(entry.calls)
                self._unread_output.clear()
            case ToolResult():
                # Parallel calls end in any order; their results join in the order of the calls.
                self._awaited[entry.call_id] = entry
                if None not in self._awaited.values():
                    self._append(*filter(None, self._awaited.values()))
                    self._awaited = {}
            case TurnStart():
                self._in_turn = True
                self._before_question = None
                self.has_reply = self.has_calls = False
                self._mark_if_unfinished(_STOPPED)  # format 1 did not store how a turn ended
            case TurnEnd():
                self._mark_if_unfinished(_CANCELLED if entry.outcome == "cancelled" else _STOPPED)
                self._in_turn = self.has_reply = False
            case HookContext():
                self.pending_context = join(self.pending_context, entry.text)
                if entry.is_output:
                    self._unread_output.append(entry.text)
                if entry.lasting:  # the first and the latest, or each resume would add one
                    self._lasting_context[1:] = [entry.text]
            case Summary():
                self._apply_summary(entry)
            case Retraction():
                self._apply_retraction()
            case Redaction():
                self._apply_redaction()

    def _apply_user_message(self, message: UserMessage) -> None:
        if message.is_question:
            if not (self._in_turn and self._before_question):
                self._before_question = _Checkpoint(
                    self.messages, len(self.messages), self._summary, self.pending_context
                )
            self.pending_context = ""
        self._append(message)

    def _apply_summary(self, summary: Summary) -> None:
        kept = self.messages[len(self.messages) - summary.kept :]
        sent = join(self.pending_context, *(m.context for m in kept if isinstance(m, UserMessage)))
        lost = [UserMessage("", text) for text in self._lasting_context if text not in sent]
        self._summary = UserMessage("", summary.text)
        self._replace([*lost, self._summary, *kept])

    def _apply_retraction(self) -> None:
        before = self._before_question
        assert before
        self._replace(before.messages[: before.length])
        self._summary = before.summary
        self.pending_context = before.pending_context
        self.has_reply = self.has_calls = False

    def _apply_redaction(self) -> None:
        """The server does not say which text it refused, so all that it has never taken goes."""
        for output in self._unread_output:
            self.pending_context = self.pending_context.replace(output, _LEFT_OUT)
        messages = list(self.messages)
        for index, message in reversed(list(enumerate(messages))):
            match message:
                case ToolResult():
                    messages[index] = replace(message, text=_REDACTED, images=())
                case UserMessage() if message is not self._summary:
                    rules = (text for text in self._lasting_context if text in message.context)
                    messages[index] = UserMessage(_LEFT_OUT, join(*rules))
                case AssistantMessage(relayed=True):
                    messages[index] = replace(message, text=_LEFT_OUT)
                case _ if message.text not in (_CANCELLED, _STOPPED):
                    break
        self._replace(messages)

    def _mark_if_unfinished(self, mark: str) -> None:
        """Answer for the model, so that it does not take up the old request with the next one."""
        last = self.messages[-1] if self.messages else None
        if isinstance(last, AssistantMessage):
            if last.partial:
                marked = replace(last, text=join(last.text, mark), partial=False)
                self._replace([*self.messages[:-1], marked])
        elif last and (last is not self._summary or self.has_reply):
            self._append(AssistantMessage(mark))

    def _replace(self, messages: list[Message]) -> None:
        self.messages = messages
        self.tokens = sum(map(tokens_of, messages))

    def _append(self, *messages: Message) -> None:
        self.messages += messages
        self.tokens += sum(map(tokens_of, messages))
