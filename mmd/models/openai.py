"""OpenAI's chat completions, as its many imitators speak them."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Raw, Struct

from mmd.events import Emit
from mmd.messages import Json, Usage
from mmd.models import ollama
from mmd.models.api import Api, system_message
from mmd.models.base import Request
from mmd.models.draft import Draft, PartialCall
from mmd.models.endpoint import PROVIDERS, Endpoint
from mmd.models.failures import ServerFault, reported
from mmd.models.history import Round, parse_object, valid_arguments, valid_name
from mmd.models.http import Http

_FAILED_FINISHES = ("content_filter", "error", "abort", "insufficient_system_resource")
_REASONING_MISSING = re.compile(r"reasoning_content.{0,40}(passed back|missing)")
_WINDOW_KEYS = ("max_model_len", "context_length", "context_window", "max_context_length")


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


class _Cached(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Cached | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    object: str | None = None
    model: str | None = None
    system_fingerprint: str | None = None
    timings: Any = None


class _Listing(Struct):
    data: list[Json]


_decode = msgspec.json.Decoder(_Chunk).decode


class _Draft(Draft):
    def __init__(self, emit: Emit) -> None:
        super().__init__(emit)
        self._slots: dict[int | str, PartialCall] = {}
        self._slot: int | str = 0
        self._thoughts: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._extras: list[tuple[PartialCall, Any]] = []

    def _take(self, document: bytes) -> None:
        if document == b"[DONE]":
            self.whole = self._ended = True
            return
        chunk = _decode(document)
        if chunk.error or chunk.object == "error":
            raise reported(chunk.error or msgspec.json.decode(document))
        if chunk.choices:
            choice = chunk.choices[0]
            if choice.delta:
                self._add(choice.delta)
            elif choice.message:
                for index, call in enumerate(choice.message.tool_calls or ()):
                    call.index = index
                self._add(choice.message)
                self.whole = True
            if reason := choice.finish_reason:
                if reason in _FAILED_FINISHES:
                    raise ServerFault("stopped before the end of its reply", reason)
                self.whole, self.cut_off = True, self.cut_off or reason.endswith("length")
        if (usage := chunk.usage) and usage.prompt_tokens:
            cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
            self.usage = Usage(usage.prompt_tokens, usage.completion_tokens or 0, cached or 0)
            self.may_be_truncated = chunk.system_fingerprint == "fp_ollama"
        if chunk.timings:  # only llama.cpp sends these
            self.stand_in = chunk.model

    def _add(self, delta: _Delta) -> None:
        if isinstance(delta.content, list):
            self._new_text += (part.text for part in delta.content)
            self._new_thought += (inner.text for part in delta.content for inner in part.thinking)
        elif text := delta.content or delta.refusal:
            self._new_text.append(text)
        if thought := delta.reasoning_content or delta.reasoning:
            field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._thoughts.setdefault(field, []).append(thought)
            self._new_thought.append(thought)
        self._details += delta.reasoning_details or ()
        for fragment in delta.tool_calls or ():
            self._add_fragment(fragment)

    def _add_fragment(self, fragment: _Fragment) -> None:
        function = fragment.function or _Function()
        self._slot = (fragment.id or self._slot) if fragment.index is None else fragment.index
        call = self._slots.get(self._slot)
        if call is None or _starts_another(call, fragment.id, function):
            call = self._slots[self._slot] = self._open_call(fragment.id, function.name)
        call.id, call.name = call.id or fragment.id or "", call.name or function.name or ""
        call.add(function.arguments)
        if fragment.extra_content:
            self._extras.append((call, fragment.extra_content))

    def _reasoning(self) -> Json:
        """Servers want reasoning back under the name that they gave it."""
        fields: Json = {field: "".join(pieces) for field, pieces in self._thoughts.items()}
        if self._details:
            fields["reasoning_details"] = list(_merge_details(self._details))
        extras = {call.id: {"extra_content": extra} for call, extra in self._extras}
        return {"message": fields, "calls": extras} if fields or extras else {}


def _starts_another(call: PartialCall, id: str | None, function: _Function) -> bool:
    """Some servers give every call the same index or none, and some repeat a call's name."""
    if not (function.name and call.name):
        return False
    if function.name != call.name or (id and call.id and id != call.id):
        return True
    # The same id with nothing new is an echo. Without an id, it is the head of the next call.
    begins = str(function.arguments).startswith("{") if function.arguments else not id
    closed = bool(call.pieces) and call.pieces[-1].rstrip().endswith("}")
    return begins and closed and parse_object(call.arguments) is not None


def _merge_details(fragments: list[Json]) -> Iterator[Json]:
    """OpenRouter streams a block of reasoning in pieces, and wants the block back."""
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


class OpenAi(Api):
    path = "/chat/completions"
    draft = _Draft
    _asks_for_usage = True
    _demands_reasoning = False

    def _body(self, request: Request, messages: list[Raw], schema: Json | None) -> Json:
        body: Json = {"model": self.choice.name, "stream": True}
        if self._asks_for_usage and self.choice.params.get("stream", True):
            body["stream_options"] = {"include_usage": True}
        if schema:
            named = {"name": "answer", "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        return {**body, **self.choice.params, "messages": [*system_message(request), *messages]}

    def _messages(self, round: Round) -> Iterator[Json]:
        if reply := round.reply:
            reasoning = self._reasoning(reply)
            message = {"role": "assistant", "content": reply.text, **reasoning.get("message", {})}
            if self._demands_reasoning:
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
            yield message
        for result in round.results:
            yield {"role": "tool", "tool_call_id": result.call_id, "content": result.text}
        if round.questions:
            yield {"role": "user", "content": round.question}

    def _allows_schema_with_tools(self, endpoint: Endpoint) -> bool:
        return endpoint.url == PROVIDERS["openai"].url

    def give_way(self, fault: ServerFault) -> bool:
        if self._asks_for_usage and "stream_options" in fault.said:
            self._asks_for_usage = False
            return True
        if not self._demands_reasoning and _REASONING_MISSING.search(fault.said):
            # DeepSeek wants it even with a message that had none, or that another model wrote.
            self._demands_reasoning = True
            self._reset_history()
            return True
        return super().give_way(fault)

    async def ask_window(self, http: Http, endpoint: Endpoint, draft: Draft) -> int | None:
        if draft.may_be_truncated:
            native = msgspec.structs.replace(endpoint, url=endpoint.url.removesuffix("/v1"))
            return await ollama.loaded_window(http, native, self.choice.name)
        listing = await http.look_up(endpoint, "/models", _Listing) or _Listing([])
        for model in listing.data:
            if len(listing.data) == 1 or model.get("id") == self.choice.name:
                meta = model.get("meta")
                sizes = [
                    isinstance(meta, dict) and meta.get("n_ctx"),
                    *map(model.get, _WINDOW_KEYS),
                ]
                return next((size for size in sizes if isinstance(size, int) and size > 0), None)
        return None
