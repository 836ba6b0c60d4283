"""OpenAI's chat completions, as its many imitators speak them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Raw, Struct

from mmd.events import Emit
from mmd.messages import AssistantMessage, Image, Json
from mmd.models import quirks
from mmd.models.apis import ollama
from mmd.models.apis.base import Api, data_url, system_message
from mmd.models.base import Request
from mmd.models.endpoint import Endpoint
from mmd.models.failures import from_stream
from mmd.models.history import Round, parse_object, valid_arguments, valid_name
from mmd.models.http import Http
from mmd.models.quirks import Option
from mmd.models.reply import PartialCall, ReplyBuilder

_BEFORE_USER = AssistantMessage("[A message follows.]")
"""Stands between a tool's result and a user's message, since Mistral refuses them in a row."""


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Fragment(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Part(Struct, gc=False):
    """Mistral's reasoning models send their content as a list of these."""

    text: str = ""
    thinking: "list[_Part]" = []


class _Delta(Struct, gc=False):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[_Fragment] | None = None


class _Choice(Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class TokenDetails(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None
    cached_tokens: int | None = None  # Kimi
    prompt_cache_hit_tokens: int | None = None  # DeepSeek
    cache_creation_input_tokens: int | None = None  # LiteLLM


class _Groq(Struct):
    usage: _Usage | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    x_groq: _Groq | None = None
    object: str | None = None
    model: str | None = None
    system_fingerprint: str | None = None
    timings: Any = None


class _Listing(Struct):
    data: list[Json]


_decode = msgspec.json.Decoder(_Chunk).decode


class _Builder(ReplyBuilder):
    def __init__(self, emit: Emit) -> None:
        super().__init__(emit)
        self._slots: dict[int | str, PartialCall] = {}
        self._slot: int | str = 0
        self._lookalikes: dict[PartialCall, PartialCall] = {}
        """Calls that came under the index, id and name of an earlier call, and that call."""
        self._thoughts: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._extras: dict[PartialCall, Any] = {}

    def _take(self, document: bytes) -> None:
        if document == b"[DONE]":
            self.complete = self._ended = True
            return
        chunk = _decode(document)
        if groq := chunk.x_groq:
            chunk.error = chunk.error or groq.error
            chunk.usage = chunk.usage or groq.usage
        if chunk.error or chunk.object == "error":
            raise from_stream(chunk.error or msgspec.json.decode(document))
        if chunk.choices:
            choice = chunk.choices[0]
            if choice.error:
                raise from_stream(choice.error)
            if choice.delta:
                self._add(choice.delta)
            elif choice.message:
                self._add_whole(choice.message)
            if choice.finish_reason:
                self._stop(choice.finish_reason)
        if chunk.usage:
            self._add_usage(chunk.usage)
            self.may_be_truncated = chunk.system_fingerprint == "fp_ollama"
        if chunk.timings:  # only llama.cpp sends these
            self.served_model = chunk.model

    def _add_whole(self, message: _Delta) -> None:
        """Add a reply that was not streamed. After a stream, it would only repeat it."""
        self.complete = True
        if not (self.answer or self._new_text or self._calls):
            for index, call in enumerate(message.tool_calls or ()):
                call.index = index
            self._add(message)

    def _add(self, delta: _Delta) -> None:
        if content := delta.content:
            if isinstance(content, str):
                self._new_text.append(content)
            else:
                self._new_text += (part.text for part in content)
                self._new_thought += (inner.text for part in content for inner in part.thinking)
        if delta.refusal:
            self._refusal.append(delta.refusal)
        if thought := delta.reasoning_content or delta.reasoning:
            field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._thoughts.setdefault(field, []).append(thought)
            self._new_thought.append(thought)
        if delta.reasoning_details:
            self._details += delta.reasoning_details
        if delta.tool_calls:
            for fragment in delta.tool_calls:
                self._add_fragment(fragment)

    def _add_fragment(self, fragment: _Fragment) -> None:
        """Add to a call. Servers may repeat or omit its index, id and name in any fragment."""
        function = fragment.function or _Function()
        self._slot = (fragment.id or self._slot) if fragment.index is None else fragment.index
        call = earlier = self._slots.get(self._slot)
        if call is None or _names_another(call, fragment.id, function):
            call = self._open_call(fragment.id, function.name)
        elif earlier and _starts_over(call, fragment.id, function):
            call = self._open_call(fragment.id, function.name)
            self._lookalikes[call] = earlier
        self._slots[self._slot] = call
        call.id = call.id or fragment.id or ""
        call.name = call.name or function.name or ""
        call.add(function.arguments)
        if fragment.extra_content:
            self._extras[call] = fragment.extra_content

    def _add_usage(self, usage: _Usage) -> None:
        prompt = usage.prompt_tokens_details or TokenDetails()
        output = usage.completion_tokens_details or TokenDetails()
        self._count(
            usage.prompt_tokens or 0,
            usage.completion_tokens or 0,
            cached=prompt.cached_tokens
            or usage.cached_tokens
            or usage.prompt_cache_hit_tokens
            or 0,
            written=prompt.cache_write_tokens or usage.cache_creation_input_tokens or 0,
            reasoning=output.reasoning_tokens or 0,
            total=usage.total_tokens or 0,
        )

    def finish(self) -> None:
        """Also merge each call that only repeats an earlier one, or fills in its `{}`."""
        super().finish()
        for call, earlier in reversed(self._lookalikes.items()):
            before = parse_object(earlier.arguments)
            if before == {}:
                earlier.pieces = call.pieces
            elif parse_object(call.arguments or "{}") not in ({}, before):
                continue
            self._calls.remove(call)

    def _reasoning(self) -> Json:
        """Keep reasoning under the name that the server gave it."""
        fields: Json = {field: "".join(pieces) for field, pieces in self._thoughts.items()}
        if self._details:
            fields["reasoning_details"] = list(_merge_details(self._details))
        extras = {call.id: {"extra_content": extra} for call, extra in self._extras.items()}
        return {"message": fields, "calls": extras} if fields or extras else {}


def _names_another(call: PartialCall, id: str | None, function: _Function) -> bool:
    if not (function.name and call.name):
        return False
    return function.name != call.name or bool(id and call.id and id != call.id)


def _starts_over(call: PartialCall, id: str | None, function: _Function) -> bool:
    """Return whether a fragment begins new arguments, after the call's own are complete."""
    if not (function.name and call.name):
        return False
    # A name with an id and nothing new is an echo. Without an id, it is the head of a call.
    begins = str(function.arguments).startswith("{") if function.arguments else not id
    closed = bool(call.pieces) and call.pieces[-1].rstrip().endswith("}")
    return begins and closed and parse_object(call.arguments) is not None


def _merge_details(fragments: list[Json]) -> Iterator[Json]:
    """Join the blocks of reasoning that OpenRouter streams in pieces and wants back whole."""
    for (kind, _), group in groupby(fragments, lambda f: (f.get("type"), f.get("index"))):
        pieces = list(group)
        if kind in ("reasoning.text", "reasoning.summary"):
            field = str(kind).removeprefix("reasoning.")
            block = {
                key: value
                for piece in pieces
                for key, value in piece.items()
                if value not in (None, "")
            }
            yield block | {field: "".join(str(piece.get(field) or "") for piece in pieces)}
        else:
            yield from pieces


class Chat(Api):
    path = "/chat/completions"
    builder = _Builder

    def _body(self, request: Request, messages: list[Raw], schema: Json | None) -> Json:
        body: Json = {"model": self.choice.name, "stream": True}
        if self.choice.params.get("stream", True) and self._use(Option.USAGE_IN_STREAM):
            body["stream_options"] = {"include_usage": True}
        if schema:
            named = {"name": "answer", "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        if quirks.CACHED_ON_REQUEST.search(self.choice.name):
            self._ask_for_caching(body, messages)
        self._use(Option.MESSAGES_WITHOUT_REASONING)
        return {**body, **self.choice.params, "messages": [*system_message(request), *messages]}

    def _messages(self, round: Round) -> Iterator[Json]:
        if round.reply:
            yield self._assistant(round.reply)
        parts: list[Json] = []
        for result in round.results:
            text, images = self._content(result.text, result.images)
            yield {"role": "tool", "tool_call_id": result.call_id, "content": text}
            if images:  # a tool's message can hold only text
                parts += _parts(f"The result of {result.call_id} has these images:", images)
        if not (parts or round.questions):
            return
        if round.results:
            yield self._assistant(_BEFORE_USER)
        question = round.question
        text, images = self._content(question.text, question.images)
        yield {"role": "user", "content": parts + _parts(text, images) if parts or images else text}

    def _assistant(self, reply: AssistantMessage) -> Json:
        reasoning = self._reasoning(reply)
        message = {"role": "assistant", "content": reply.text, **reasoning.get("message", {})}
        if Option.MESSAGES_WITHOUT_REASONING in self.dropped:
            message.setdefault("reasoning_content", " ")
        if reply.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": _Function(valid_name(call.name), valid_arguments(call)),
                    **reasoning.get("calls", {}).get(call.id, {}),
                }
                for call in reply.calls
            ]
        return message

    async def ask_window(self, http: Http, endpoint: Endpoint, builder: ReplyBuilder) -> int | None:
        if builder.may_be_truncated:
            return await ollama.loaded_window(http, endpoint, self.choice.name)
        return await listed_window(http, endpoint, self.choice.name)


def _parts(text: str, images: Sequence[Image]) -> list[Json]:
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    return parts + [{"type": "image_url", "image_url": {"url": data_url(i)}} for i in images]


async def listed_window(http: Http, endpoint: Endpoint, name: str) -> int | None:
    """Return the context size that the server's list of models gives for this one."""
    listing = await http.look_up(endpoint, "/models", _Listing) or _Listing([])
    for model in listing.data:
        if len(listing.data) == 1 or model.get("id") == name:
            meta = model.get("meta")
            sizes = [isinstance(meta, dict) and meta.get("n_ctx")]
            sizes += map(model.get, quirks.WINDOW_KEYS)
            return next((size for size in sizes if isinstance(size, int) and size > 0), None)
    return None
