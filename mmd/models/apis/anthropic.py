"""Anthropic's Messages API."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

from mmd.events import Emit
from mmd.messages import AssistantMessage, Image, Json, ToolCall, ToolSpec
from mmd.models.apis import ollama
from mmd.models.apis.base import CACHE_MARK, Api, set_nested_default
from mmd.models.base import Request
from mmd.models.endpoint import Endpoint
from mmd.models.failures import from_stream
from mmd.models.history import Round, valid_arguments, valid_name
from mmd.models.http import Http
from mmd.models.quirks import Option
from mmd.models.reply import PartialCall, ReplyBuilder

MAX_OUTPUT_TOKENS = 32_000
"""The API demands a limit. `params` may set another."""
_THINKING = ("thinking", "redacted_thinking")
_BLOCKS = (*_THINKING, "text", "tool_use")


class _StopDetails(Struct):
    category: str | None = None
    explanation: str | None = None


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
    stop_details: _StopDetails | None = None


class _Event(Struct, gc=False):
    """An event, or a message: the one in `message_start`, or a reply that was not streamed."""

    type: str = ""
    index: int = 0
    delta: _Part | None = None
    content_block: _Part | None = None
    message: "_Event | None" = None
    content: list[_Part] | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None
    usage: Json | None = None
    error: Any = None


class _Block(Struct):
    start: _Part
    pieces: list[str] = []

    def outline(self) -> Json:
        """Return a thinking block whole. Of other blocks, keep only the kind and the length."""
        kind = self.start.type
        text = "".join(self.pieces)
        if kind == "redacted_thinking":
            return {"type": kind, "data": self.start.data}
        if kind == "thinking":
            return {"type": kind, "thinking": text, "signature": self.start.signature or ""}
        return {"type": kind, "length": len(text)}


class _ModelInfo(Struct):
    max_input_tokens: int | None = None


_decode = msgspec.json.Decoder(_Event).decode


class _Builder(ReplyBuilder):
    def __init__(self, emit: Emit) -> None:
        super().__init__(emit)
        self._uses: dict[int, PartialCall] = {}
        self._blocks: dict[int, _Block] = {}
        self._counts: dict[str, int] = {}

    def _take(self, document: bytes) -> None:
        event = _decode(document)
        if event.error:
            raise from_stream(event.error)
        if part := event.delta or event.content_block:
            self._add(event.index, part)
        for index, block in enumerate(event.content or ()):
            self._add(index, block)
        if usage := (event.message or event).usage:
            self._add_usage(usage)
        ending = event.delta or event
        if ending.stop_reason:
            details = ending.stop_details or _StopDetails()
            self._stop(ending.stop_reason, details.explanation or details.category)
        if event.type in ("message_stop", "message"):
            self.complete = self._ended = True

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

    def _add_usage(self, usage: Json) -> None:
        """Update the counts. In this API, `input_tokens` leaves out cache reads and writes."""
        details = usage.get("output_tokens_details")
        reported = usage | details if isinstance(details, dict) else usage
        counts = self._counts
        counts |= {name: n for name, n in reported.items() if n and isinstance(n, int)}
        cached = counts.get("cache_read_input_tokens", 0)
        written = counts.get("cache_creation_input_tokens", 0)
        self._count(
            counts.get("input_tokens", 0) + cached + written,
            counts.get("output_tokens", 0),
            cached=cached,
            written=written,
            reasoning=counts.get("thinking_tokens", 0),
        )

    def _reasoning(self) -> Json:
        if not any(block.start.type in _THINKING for block in self._blocks.values()):
            return {}
        return {"blocks": [block.outline() for block in self._blocks.values()]}


class Anthropic(Api):
    path = "/v1/messages"
    builder = _Builder

    def _body(self, request: Request, messages: list[Raw], schema: Json | None) -> Json:
        limit = min(MAX_OUTPUT_TOKENS, self.window // 4) if self.window else MAX_OUTPUT_TOKENS
        body: Json = {"model": self.choice.name, "stream": True, "max_tokens": limit}
        self._ask_for_caching(body, messages)
        if request.system:
            # Its own mark lets other conversations start from the cache too.
            mark = CACHE_MARK if self._use(Option.CACHE_MARKS) else {}
            body["system"] = [{"type": "text", "text": request.system, **mark}]
        body |= self.choice.params
        if schema:
            format = {"type": "json_schema", "schema": schema}
            set_nested_default(body, "output_config", "format", format)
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
                "content": self._text_or_blocks(result.text, result.images),
                "is_error": result.failed,
            }
            for result in round.results
        ]
        question = round.question
        content = self._text_or_blocks(question.text, question.images)
        if results:
            blocks = _text(content) if isinstance(content, str) else content
            yield {"role": "user", "content": results + blocks}
        elif round.questions:
            yield {"role": "user", "content": content}

    def _text_or_blocks(self, text: str, images: Sequence[Image]) -> str | list[Json]:
        text, images = self._content(text, images)
        return [*map(_image, images), *_text(text)] if images else text

    def _blocks(self, reply: AssistantMessage) -> Iterator[Json]:
        """Yield a reply's blocks in their first order, which a thinking block is signed for."""
        text = reply.text
        uses = map(_tool_use, reply.calls)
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

    async def ask_window(self, http: Http, endpoint: Endpoint, builder: ReplyBuilder) -> int | None:
        path = f"/v1/models/{quote(self.choice.name, safe='')}"
        info = await http.look_up(endpoint, path, _ModelInfo) or _ModelInfo()
        # Ollama speaks this API too, and only its size shows that it has cut a prompt.
        return info.max_input_tokens or await ollama.loaded_window(http, endpoint, self.choice.name)


def _image(image: Image) -> Json:
    source = {"type": "base64", "media_type": image.mime_type, "data": image.data}
    return {"type": "image", "source": source}


def _tool_use(call: ToolCall) -> Json:
    names = {"id": valid_name(call.id), "name": valid_name(call.name)}
    return {"type": "tool_use", **names, "input": Raw(valid_arguments(call))}


def _text(text: str) -> list[Json]:
    """Return a text block, or none for white space, which the API refuses."""
    return [{"type": "text", "text": text}] if text.strip() else []
