"""Anthropic's Messages API."""

from collections.abc import Iterator
from itertools import islice
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

from mmd.events import Emit
from mmd.messages import AssistantMessage, Json, ToolCall, ToolSpec, Usage
from mmd.models import ollama
from mmd.models.api import Api
from mmd.models.base import Request
from mmd.models.draft import Draft, PartialCall
from mmd.models.endpoint import Endpoint
from mmd.models.failures import ServerFault, reported
from mmd.models.history import Round, valid_arguments, valid_name
from mmd.models.http import Http

MAX_OUTPUT_TOKENS = 32_000
"""The API demands a limit. `params` may set another."""
_CACHE = {"cache_control": {"type": "ephemeral"}}
_CUT_OFF = ("max_tokens", "model_context_window_exceeded", "pause_turn")
_FAILED = {
    "refusal": "declined to go on with this request",
    "schema_enforcement_failed": "could not keep its reply to outputSchema",
}
_THINKING = ("thinking", "redacted_thinking")
_BLOCKS = (*_THINKING, "text", "tool_use")


class _Part(Struct, gc=False):
    """A content block, or a change to a block or to the message."""

    type: str = ""
    text: str = ""
    thinking: str = ""
    signature: str | None = None
    data: str = ""
    id: str | None = None
    name: str | None = None
    input: Any = None
    partial_json: str = ""
    stop_reason: str | None = None


class _Event(Struct, gc=False):
    """An event, or a message: the one in `message_start`, or a reply that was not streamed."""

    type: str = ""
    index: int = 0
    delta: _Part | None = None
    content_block: _Part | None = None
    message: "_Event | None" = None
    content: list[_Part] | None = None
    stop_reason: str | None = None
    usage: Json | None = None
    error: Any = None


class _Block(Struct):
    start: _Part
    pieces: list[str] = []

    def outline(self) -> Json:
        """A thinking block whole. Of the others, which the message holds, only the place."""
        kind, text = self.start.type, "".join(self.pieces)
        if kind == "redacted_thinking":
            return {"type": kind, "data": self.start.data}
        if kind == "thinking":
            return {"type": kind, "thinking": text, "signature": self.start.signature or ""}
        return {"type": kind, "length": len(text)}


class _ModelInfo(Struct):
    max_input_tokens: int | None = None


_decode = msgspec.json.Decoder(_Event).decode


class _Draft(Draft):
    def __init__(self, emit: Emit) -> None:
        super().__init__(emit)
        self._uses: dict[int, PartialCall] = {}
        self._blocks: dict[int, _Block] = {}
        self._counts: dict[str, int] = {}

    def _take(self, document: bytes) -> None:
        event = _decode(document)
        if event.error:
            raise reported(event.error)
        if part := event.delta or event.content_block:
            self._add(event.index, part)
        for index, block in enumerate(event.content or ()):
            self._add(index, block)
        if usage := (event.message or event).usage:
            self._count(usage)
        if reason := (event.delta or event).stop_reason:
            if reason in _FAILED:
                raise ServerFault(_FAILED[reason])
            self.whole, self.cut_off = True, reason in _CUT_OFF
        if event.type in ("message_stop", "message"):
            self.whole = self._ended = True

    def _add(self, index: int, part: _Part) -> None:
        if part.type in _BLOCKS:
            self._blocks[index] = _Block(part)
        if part.type == "tool_use":
            self._uses[index] = self._open_call(part.id, part.name)
        if block := self._blocks.get(index):
            block.pieces.append(part.text or part.thinking)
            block.start.signature = part.signature or block.start.signature
        if part.text:
            self._new_text.append(part.text)
        elif call := self._uses.get(index):
            call.add(part.partial_json or part.input)
        else:
            self._new_thought.append(part.thinking)

    def _count(self, usage: Json) -> None:
        """Later counts replace earlier ones, and `input_tokens` leaves out what the cache holds."""
        counts = self._counts
        counts |= {name: count for name, count in usage.items() if count and isinstance(count, int)}
        cached = counts.get("cache_read_input_tokens", 0)
        uncached = counts.get("input_tokens", 0) + counts.get("cache_creation_input_tokens", 0)
        if cached + uncached:
            self.usage = Usage(cached + uncached, counts.get("output_tokens", 0), cached)

    def _reasoning(self) -> Json:
        if not any(block.start.type in _THINKING for block in self._blocks.values()):
            return {}
        return {"blocks": [block.outline() for block in self._blocks.values()]}


class Anthropic(Api):
    path = "/v1/messages"
    draft = _Draft

    def _body(self, request: Request, messages: list[Raw], schema: Json | None) -> Json:
        limit = min(MAX_OUTPUT_TOKENS, self.window // 4) if self.window else MAX_OUTPUT_TOKENS
        # The top-level mark caches the conversation as it grows; the system prompt's own mark
        # lets other conversations start from the cache too.
        body: Json = {"model": self.choice.name, "stream": True, "max_tokens": limit, **_CACHE}
        if request.system:
            body["system"] = [{"type": "text", "text": request.system, **_CACHE}]
        body |= self.choice.params
        if schema:
            format = {"type": "json_schema", "schema": schema}
            body["output_config"] = {"format": format, **(body.get("output_config") or {})}
        return body | {"messages": messages}

    def _tool(self, tool: ToolSpec) -> Json:
        return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}

    def _messages(self, round: Round) -> Iterator[Json]:
        if round.reply:
            yield {"role": "assistant", "content": list(self._blocks(round.reply))}
        results = [
            {
                "type": "tool_result",
                "tool_use_id": valid_name(result.call_id),
                "content": result.text,
                "is_error": result.failed,
            }
            for result in round.results
        ]
        if results:
            yield {"role": "user", "content": [*results, *_text(round.question)]}
        elif round.questions:
            yield {"role": "user", "content": round.question}

    def _blocks(self, reply: AssistantMessage) -> Iterator[Json]:
        """A thinking block is signed for its place among the others."""
        text, uses = reply.text, map(_use, reply.calls)
        for block in self._reasoning(reply).get("blocks", ()):
            if block["type"] == "text":
                yield from _text(text[: block["length"]])
                text = text[block["length"] :]
            elif block["type"] == "tool_use":
                yield from islice(uses, 1)
            else:
                yield block
        yield from _text(text)
        yield from uses

    def _allows_schema_with_tools(self, endpoint: Endpoint) -> bool:
        return True

    async def ask_window(self, http: Http, endpoint: Endpoint, draft: Draft) -> int | None:
        path = f"/v1/models/{quote(self.choice.name, safe='')}"
        info = await http.look_up(endpoint, path, _ModelInfo) or _ModelInfo()
        # Ollama speaks this API too, and only its size shows that it has cut a prompt.
        return info.max_input_tokens or await ollama.loaded_window(http, endpoint, self.choice.name)


def _use(call: ToolCall) -> Json:
    names = {"id": valid_name(call.id), "name": valid_name(call.name)}
    return {"type": "tool_use", **names, "input": Raw(valid_arguments(call))}


def _text(text: str) -> list[Json]:
    """The API refuses a block of nothing but white space."""
    return [{"type": "text", "text": text}] if text.strip() else []
