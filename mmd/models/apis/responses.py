"""OpenAI's Responses API. Nothing is stored at the provider, so each request is whole."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec import Raw, Struct

from mmd.events import Emit
from mmd.messages import AssistantMessage, Image, Json, ToolCall, ToolSpec, Usage
from mmd.models import quirks
from mmd.models.apis import ollama
from mmd.models.apis.base import Api, data_url, set_nested_default
from mmd.models.apis.chat import TokenDetails, listed_window
from mmd.models.base import Request
from mmd.models.endpoint import Endpoint
from mmd.models.failures import from_stream
from mmd.models.history import Round, valid_arguments, valid_name
from mmd.models.http import Http
from mmd.models.quirks import Option
from mmd.models.reply import ReplyBuilder

_THOUGHT_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_SEPARATOR = "\n\n"
"""Between the messages of one reply, and between the parts of a summary of its reasoning."""


class _Item(Struct):
    type: str = ""
    id: str | None = None
    content: list[Json] | None = None
    phase: str | None = None
    summary: list[Json] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None

    def joined(self, field: str) -> str:
        """Return the `text` or the `refusal` of all its content."""
        return "".join(str(part.get(field) or "") for part in self.content or ())

    def outline(self) -> Json:
        """Return a reasoning item whole. Of other items, keep only what a message lacks."""
        outline: Json = {"type": self.type, "id": self.id}
        if self.type == "message":
            outline |= {"phase": self.phase, "length": len(self.joined("text"))}
        elif self.type == "reasoning":
            outline["summary"] = self.summary or []
            outline["encrypted_content"] = self.encrypted_content or None
            # A server that runs an open model sends its reasoning in the clear.
            outline["content"] = self.content or None
        return {key: value for key, value in outline.items() if value is not None}


class _Usage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    input_tokens_details: TokenDetails | None = None
    output_tokens_details: TokenDetails | None = None


class _Incomplete(Struct):
    reason: str | None = None


class _Response(Struct):
    status: str | None = None
    output: list[_Item] | None = None
    usage: _Usage | None = None
    incomplete_details: _Incomplete | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode


class _Builder(ReplyBuilder):
    """Deltas only show the progress of an item. Its `done` event has the item itself."""

    def __init__(self, emit: Emit) -> None:
        super().__init__(emit)
        self._items: list[_Item] = []
        self._in_message = False
        self._has_text = False

    def _take(self, document: bytes) -> None:
        if document == b"[DONE]":  # from a gateway; the API itself ends with an event
            return
        event = _decode(document)
        kind = event.type
        if kind == "response.output_text.delta":
            if not self._in_message:
                self._start_message()
            self._new_text.append(str(event.delta or ""))
        elif kind in _THOUGHT_DELTAS:
            self._new_thought.append(str(event.delta or ""))
        elif kind == "response.reasoning_summary_part.done":
            self._new_thought.append(_SEPARATOR)
        elif kind == "response.refusal.delta":
            self._refusal.append(str(event.delta or ""))
        elif kind == "response.output_item.done" and event.item:
            self._add(event.item)
        elif kind in _LAST_EVENTS and event.response:
            self._end(event.response, kind.removeprefix("response."))
        elif kind == "error" or event.error:
            raise from_stream(event.error or msgspec.json.decode(document))
        elif not kind:  # a reply that was not streamed
            response = msgspec.json.decode(document, type=_Response)
            if response.output is not None:
                self._end(response, "completed")

    def _start_message(self) -> None:
        if self._has_text:
            self._new_text.append(_SEPARATOR)
        self._in_message = self._has_text = True

    def _add(self, item: _Item) -> None:
        if item.type == "function_call":
            self._open_call(item.call_id, item.name).add(item.arguments)
        elif item.type == "message":
            if refusal := item.joined("refusal"):
                self._refusal = [refusal]
            if not self._in_message and (text := item.joined("text")):
                self._start_message()
                self._new_text.append(text)
            self._in_message = False
        elif item.type != "reasoning":
            return
        self._items.append(item)

    def _end(self, response: _Response, status: str) -> None:
        if response.error:
            raise from_stream(response.error)
        for item in (response.output or [])[len(self._items) :]:
            if all(item.id != known.id for known in self._items):
                self._add(item)
        if usage := response.usage:
            prompt = usage.input_tokens_details or TokenDetails()
            output = usage.output_tokens_details or TokenDetails()
            self._count(
                usage.input_tokens or 0,
                usage.output_tokens or 0,
                cached=prompt.cached_tokens or 0,
                written=prompt.cache_write_tokens or 0,
                reasoning=output.reasoning_tokens or 0,
                total=usage.total_tokens or 0,
            )
        details = response.incomplete_details or _Incomplete()
        self._stop(details.reason or response.status or status)
        self._ended = True

    def _reasoning(self) -> Json:
        """Keep the items' order and ids, which tie each piece of reasoning to what follows it."""
        items = list(self._items)
        while items and items[-1].type == "reasoning":  # refused when nothing follows it
            items.pop()
        thoughts = [item for item in items if item.type == "reasoning"]
        if thoughts and all(item.encrypted_content or item.content for item in thoughts):
            return {"items": [item.outline() for item in items]}
        if any(item.phase for item in items):
            # Without its reasoning, an id would refer to something that the server never stored.
            rest = (item for item in items if item.type != "reasoning")
            return {"items": [msgspec.structs.replace(item, id=None).outline() for item in rest]}
        return {}


class Responses(Api):
    path = "/responses"
    builder = _Builder

    def _body(self, request: Request, messages: list[Raw], schema: Json | None) -> Json:
        body: Json = {"model": self.choice.name, "stream": True, "store": False}
        if request.system:
            body["instructions"] = request.system
        if self._use(Option.ENCRYPTED_REASONING):
            body["include"] = ["reasoning.encrypted_content"]
        body |= _translate_params(self.choice.params)
        if schema:
            format = {"type": "json_schema", "name": "answer", "schema": schema, "strict": False}
            set_nested_default(body, "text", "format", format)
        return body | {"input": messages}

    def reached_token_limit(self, usage: Usage) -> bool:
        """In this API, llama.cpp and Ollama call every reply completed."""
        limit = _translate_params(self.choice.params).get("max_output_tokens")
        return usage.output_tokens == limit or self.window in (usage.total, usage.total + 1)

    def _tool(self, tool: ToolSpec) -> Json:
        # Left out, `strict` defaults to a mode that makes every optional argument required.
        return {"type": "function", **msgspec.structs.asdict(tool), "strict": False}

    def _messages(self, round: Round) -> Iterator[Json]:
        if round.reply:
            yield from self._items(round.reply)
        for result in round.results:
            output = self._input(result.text, result.images)
            yield {"type": "function_call_output", "call_id": result.call_id, "output": output}
        if round.questions:
            question = round.question
            yield {"role": "user", "content": self._input(question.text, question.images)}

    def _items(self, reply: AssistantMessage) -> Iterator[Json]:
        """Yield a reply's items in the order that the model wrote them."""
        text = reply.text
        calls = map(_call, reply.calls)
        outlines = self._reasoning(reply).get("items", [])
        messages_left = sum(outline["type"] == "message" for outline in outlines)
        for outline in outlines:
            if outline["type"] == "message":
                messages_left -= 1
                # A hook may have rewritten the text, so the last message takes all that is left.
                length = outline["length"] if messages_left else len(text)
                yield _message(text[:length], outline)
                text = text[length:].removeprefix(_SEPARATOR)
            elif outline["type"] == "function_call":
                yield from (call | outline for call in islice(calls, 1))
            else:
                yield outline
        if text.strip():
            yield _message(text, {})
        yield from calls

    def _input(self, text: str, images: Sequence[Image]) -> str | list[Json]:
        text, images = self._content(text, images)
        if not images:
            return text
        parts: list[Json] = [{"type": "input_text", "text": text}] if text else []
        for image in images:
            parts.append({"type": "input_image", "image_url": data_url(image), "detail": "auto"})
        return parts

    async def ask_window(self, http: Http, endpoint: Endpoint, builder: ReplyBuilder) -> int | None:
        if quirks.OPENAI_ADDRESS.search(endpoint.url):  # its list has no sizes
            return None
        name = self.choice.name
        # Ollama speaks this API too, and only its size shows that it has cut a prompt.
        listed = await listed_window(http, endpoint, name)
        return listed or await ollama.loaded_window(http, endpoint, name)


def _call(call: ToolCall) -> Json:
    return {
        "type": "function_call",
        "call_id": call.id,
        "name": valid_name(call.name),
        "arguments": valid_arguments(call),
    }


def _message(text: str, outline: Json) -> Json:
    message: Json = {"type": "message", "role": "assistant", "content": text}
    if "id" in outline:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message |= {"id": outline["id"], "status": "completed", "content": content}
    if "phase" in outline:
        message["phase"] = outline["phase"]
    return message


def _translate_params(params: Mapping[str, Any]) -> Json:
    """Move the parameters that are written as for chat completions to their place in this API."""
    translated = {key: value for key, value in params.items() if key not in quirks.RESPONSES_PARAMS}
    for key in params.keys() & quirks.RESPONSES_PARAMS:
        match quirks.RESPONSES_PARAMS[key]:
            case (name,):
                translated.setdefault(name, params[key])
            case (group, name):
                set_nested_default(translated, group, name, params[key])
    return translated
