"""A session's conversation as its model sees it, always valid and always in the journal."""

import asyncio
from collections.abc import Iterable
from typing import Self

from mmd.messages import (
    AssistantMessage,
    Entry,
    Message,
    Retraction,
    Summary,
    ToolResult,
    UserMessage,
    estimate_tokens,
)
from mmd.store.journal import Journal

INTERRUPTED = "The call was interrupted. It may have run in part, in full or not at all."
_TOKENS_AROUND_A_MESSAGE = 4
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
    return estimate_tokens(text_of(message)) + _TOKENS_AROUND_A_MESSAGE


class History:
    def __init__(self, journal: Journal, session_id: str) -> None:
        self._journal, self._session_id = journal, session_id
        self.messages: list[Message] = []
        self.tokens = 0
        """An estimate for `messages`."""
        self._awaited: dict[str, ToolResult | None] = {}
        self._unsummarised: list[Message] = []
        """What the summaries since the last message replaced, in case that one is taken back."""

    @classmethod
    async def restore(cls, journal: Journal, session_id: str, stored: Iterable[Entry]) -> Self:
        history = cls(journal, session_id)
        for count, entry in enumerate(stored, 1):
            history._apply(entry)
            if count % _ENTRIES_AT_ONCE == 0:
                await asyncio.sleep(0)
        history.close_open_calls()
        return history

    def add(self, entry: Entry) -> None:
        self._journal.add_entry(self._session_id, entry)
        self._apply(entry)

    def close_open_calls(self) -> None:
        """Give every call a result, so that none is run again and strict servers are content."""
        for call_id in [call_id for call_id, result in self._awaited.items() if result is None]:
            self.add(ToolResult(call_id, INTERRUPTED, failed=True))

    def transcript(self) -> str:
        """The questions and answers, without the work between them."""
        lines = []
        for message in self.messages:
            if isinstance(message, UserMessage) and message.text:
                lines.append(f"User: {message.text}")
            elif isinstance(message, AssistantMessage) and not (message.calls or message.withheld):
                lines.append(f"Assistant: {message.text}")
        return "\n\n".join(lines)

    def _apply(self, entry: Entry) -> None:
        match entry:
            case Summary():
                self._unsummarised = self._unsummarised or self.messages
                kept = self.messages[len(self.messages) - entry.kept :]
                self._replace([UserMessage("", entry.text), *kept])
            case Retraction():
                self._replace((self._unsummarised or self.messages)[:-1])
                self._unsummarised = []
            case ToolResult():
                # Parallel calls end in any order; their results join in the order of the calls.
                self._awaited[entry.call_id] = entry
                if None not in self._awaited.values():
                    self._append(*filter(None, self._awaited.values()))
                    self._awaited = {}
            case _:
                self._append(entry)
                if isinstance(entry, AssistantMessage):
                    self._awaited = dict.fromkeys(call.id for call in entry.calls)

    def _replace(self, messages: list[Message]) -> None:
        self.messages, self.tokens = messages, sum(map(tokens_of, messages))

    def _append(self, *messages: Message) -> None:
        self._unsummarised = []
        self.messages += messages
        self.tokens += sum(map(tokens_of, messages))
