"""Builds a reply as it streams in. Each API has a subclass that reads its events."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Set
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from mmd.events import Emit, Text, Thought
from mmd.messages import AssistantMessage, Json, ToolCall, Usage
from mmd.models import quirks
from mmd.models.base import Reply
from mmd.models.failures import Refusal, ServerFault
from mmd.models.history import parse_object
from mmd.models.quirks import Ending
from mmd.models.thinking import ThinkSplitter, without_unopened_thought

MAX_ANSWER_CHARACTERS = 16_000_000
MAX_CALLS = 1024
MAX_TOKENS = 1 << 32
"""A larger count or window can't be true, and is ignored."""

_decode_first = json.JSONDecoder().raw_decode


class PartialCall(Struct, eq=False):
    id: str
    name: str
    pieces: list[str] = []

    def add(self, arguments: Any) -> None:
        """Add a piece of the arguments' text, or all the arguments as an object."""
        if isinstance(arguments, str):
            self.pieces.append(arguments)
        elif arguments:
            self.pieces.append(msgspec.json.encode(arguments).decode())

    @property
    def arguments(self) -> str:
        """The pieces joined, without a placeholder `{}` or a second copy of the whole."""
        text = "".join(self.pieces)
        real = text.lstrip().removeprefix("{}").strip()
        with suppress(ValueError, RecursionError):
            first, end = _decode_first(real)
            rest = real[end:]
            if not rest or parse_object(rest) in ({}, first):
                return real[:end]
        return text


class ReplyBuilder(ABC):
    def __init__(self, emit: Emit) -> None:
        self.usage: Usage | None = None
        self.cut_off = False
        self.complete = False
        """The model has stopped, though its usage may be still to come."""
        self.may_be_truncated = False
        """This kind of server cuts a long prompt without saying so."""
        self.served_model: str | None = None
        """The model that answered, on a server that ignores the name in the request."""
        self.answer: list[str] = []
        """The text that has been emitted."""
        self._emit = emit
        self._ended = False
        self._calls: list[PartialCall] = []
        self._refusal: list[str] = []
        self._new_text: list[str] = []
        self._new_thought: list[str] = []
        self._splitter = ThinkSplitter()
        self._characters = 0

    @abstractmethod
    def _take(self, document: bytes) -> None:
        """Add one event, or a reply that came in one piece."""

    @abstractmethod
    def _reasoning(self) -> Json:
        """Return what the server will want back with this message."""

    def read(self, documents: list[bytes]) -> bool:
        """Add the documents of one network read, and return whether the stream has ended.

        All their text is emitted as one event.
        """
        try:
            for document in documents:
                self._take(document)
        except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
            raise ServerFault("sent a reply that mm cannot read", str(error)) from None
        thought, text = self._splitter.feed("".join(self._new_text))
        self._show("".join(self._new_thought) + thought, text)
        self._new_text.clear()
        self._new_thought.clear()
        return self._ended

    def finish(self) -> None:
        """Emit the last of the text. Raise `ServerFault` if the reply is no whole answer."""
        if self._refusal:
            raise Refusal("".join(self._refusal))
        if not self.complete:
            raise ServerFault("ended its reply early", retryable=True)
        self._show(*self._splitter.finish())

    def build(self, author: str, used_ids: Set[str]) -> Reply:
        """Return the finished reply, in which no call has one of `used_ids`."""
        ids: set[str] = set()
        for call in self._calls:
            while not call.id or call.id in ids or call.id in used_ids:
                call.id = os.urandom(5).hex()[:9]  # the one length that Mistral accepts
            ids.add(call.id)
        # No arguments at all are an empty object, unless they were cut off before they began.
        nothing = "" if self.cut_off else "{}"
        calls = tuple(ToolCall(c.id, c.name, c.arguments or nothing) for c in self._calls)
        text = "".join(self.answer)
        reasoning = self._reasoning()
        if not (reasoning or self._splitter.found_block):
            text = without_unopened_thought(text)
        message = AssistantMessage(text, calls, {author: reasoning} if reasoning else None)
        return Reply(message, self.usage, self.cut_off)

    def _stop(self, reason: str, explanation: str | None = None) -> None:
        """Record why the model stopped. Raise `ServerFault` for a refusal or an unknown reason."""
        match quirks.ENDINGS.get(reason.lower()):
            case Ending.COMPLETE:
                self.complete = True
            case Ending.CUT_OFF:
                self.complete = self.cut_off = True
            case Ending.REFUSED:
                raise Refusal("".join(self._refusal) or explanation or reason)
            case None:
                failure = quirks.EXPLAINED_FAILURES.get(reason)
                raise ServerFault(failure or "stopped before the end of its reply", reason)

    def _count(
        self,
        prompt: int,
        output: int,
        *,
        cached: int = 0,
        written: int = 0,
        reasoning: int = 0,
        total: int = 0,
    ) -> None:
        """Record the server's counts. `prompt` and `output` include the parts that follow them."""
        missing = max(0, total - prompt - output)
        if not prompt or missing == cached + written:
            prompt += missing
        else:  # Gemini and xAI count reasoning only in the total
            output += missing
            reasoning = max(reasoning, missing)
        counts = (prompt, output, cached, written, reasoning)
        if min(counts) < 0 or max(counts) >= MAX_TOKENS:
            self.usage = None
        elif prompt:
            self.usage = Usage(
                max(prompt, cached + written),
                max(output, reasoning),
                cached,
                cache_write_tokens=written,
                reasoning_tokens=reasoning,
            )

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
