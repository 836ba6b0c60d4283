"""A reply as it arrives. Each API's reader fills one in."""

import os
from abc import ABC, abstractmethod
from collections.abc import Set
from typing import Any

import msgspec
from msgspec import Struct

from mmd.events import Emit, Text, Thought
from mmd.messages import AssistantMessage, Json, ToolCall, Usage
from mmd.models.base import Reply
from mmd.models.failures import ServerFault
from mmd.models.thinking import ThinkSplitter

MAX_ANSWER_CHARACTERS = 16_000_000
MAX_CALLS = 1024
MAX_TOKENS = 1 << 32
"""A count or a window beyond this is taken for a fault of the server's, and left out."""


class PartialCall(Struct):
    id: str
    name: str
    pieces: list[str] = []

    def add(self, arguments: Any) -> None:
        """A piece of the arguments' text, or all of them as an object."""
        if isinstance(arguments, str):
            self.pieces.append(arguments)
        elif arguments:
            self.pieces.append(msgspec.json.encode(arguments).decode())

    @property
    def arguments(self) -> str:
        return "".join(self.pieces)


class Draft(ABC):
    def __init__(self, emit: Emit) -> None:
        self.usage: Usage | None = None
        self.cut_off = False
        self.whole = False
        """The model has stopped, though its usage may be still to come."""
        self.may_be_truncated = False
        """The server is one that cuts a long prompt without a word."""
        self.stand_in: str | None = None
        """The model that answered, on a server that ignores the name asked for."""
        self.answer: list[str] = []
        """The text that has been emitted."""
        self._emit = emit
        self._ended = False
        self._calls: list[PartialCall] = []
        self._new_text: list[str] = []
        self._new_thought: list[str] = []
        self._splitter = ThinkSplitter()
        self._characters = 0

    @abstractmethod
    def _take(self, document: bytes) -> None:
        """Add one event, or a reply that came in one piece."""

    @abstractmethod
    def _reasoning(self) -> Json:
        """What the server will want back with this message."""

    def read(self, documents: list[bytes]) -> bool:
        """However many chunks one network read holds, they make one event."""
        for document in documents:
            try:
                self._take(document)
            except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
                raise ServerFault("sent a reply that mm cannot read", str(error)) from None
        thought, text = self._splitter.feed("".join(self._new_text))
        self._show("".join(self._new_thought) + thought, text)
        self._new_text.clear()
        self._new_thought.clear()
        return self._ended

    def reply(self, author: str, used_ids: Set[str]) -> Reply:
        self._show(*self._splitter.finish())
        ids: set[str] = set()
        for call in self._calls:
            while not call.id or call.id in ids or call.id in used_ids:
                call.id = os.urandom(5).hex()[:9]  # the one length that Mistral accepts
            ids.add(call.id)
        # No arguments at all are an empty object, unless they were cut off before they began.
        nothing = "" if self.cut_off else "{}"
        calls = tuple(ToolCall(c.id, c.name, c.arguments or nothing) for c in self._calls)
        reasoning = self._reasoning()
        message = AssistantMessage(
            "".join(self.answer), calls, {author: reasoning} if reasoning else None
        )
        counts = msgspec.structs.astuple(self.usage or Usage())
        credible = all(0 <= count < MAX_TOKENS for count in counts[:-1])
        return Reply(message, self.usage if credible else None, self.cut_off)

    def _open_call(self, id: str | None, name: str | None) -> PartialCall:
        if len(self._calls) == MAX_CALLS:
            raise ServerFault(f"sent more than {MAX_CALLS} tool calls in one reply")
        self._calls.append(PartialCall(id or "", name or ""))
        return self._calls[-1]

    def _show(self, thought: str, text: str) -> None:
        self._characters += len(thought) + len(text)
        if self._characters > MAX_ANSWER_CHARACTERS:
            raise ServerFault(f"sent more than {MAX_ANSWER_CHARACTERS:,} characters in one reply")
        if thought:
            self._emit(Thought(thought))
        if text:
            self.answer.append(text)
            self._emit(Text(text))
