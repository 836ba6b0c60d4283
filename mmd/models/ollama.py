"""Ollama's own API. Unlike its OpenAI one, it can be told not to cut a prompt that is too long."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from mmd.config.values import ModelChoice
from mmd.events import Emit
from mmd.messages import Json, Usage
from mmd.models.api import Api, system_message
from mmd.models.base import Request
from mmd.models.draft import Draft
from mmd.models.endpoint import Endpoint
from mmd.models.failures import reported
from mmd.models.history import Round, valid_arguments
from mmd.models.http import Http

_NOT_OPTIONS = ("think", "keep_alive", "format", "stream", "shift", "logprobs", "top_logprobs")


class _Function(Struct):
    name: str = ""
    arguments: Any = None


class _Call(Struct):
    function: _Function
    id: str | None = None


class _Message(Struct, gc=False):
    content: str = ""
    thinking: str = ""
    tool_calls: list[_Call] | None = None


class _Chunk(Struct, gc=False):
    message: _Message | None = None
    done: bool = False
    done_reason: str = ""
    prompt_eval_count: int = 0
    eval_count: int = 0
    error: Any = None


class _Model(Struct):
    name: str
    context_length: int | None = None


class _Listing(Struct):
    models: list[_Model] | None = None


_decode = msgspec.json.Decoder(_Chunk).decode


class _Draft(Draft):
    def __init__(self, emit: Emit) -> None:
        super().__init__(emit)
        self._thoughts: list[str] = []

    def _take(self, document: bytes) -> None:
        chunk = _decode(document)
        if chunk.error:
            raise reported(chunk.error)
        if message := chunk.message:
            self._new_text.append(message.content)
            if message.thinking:
                self._thoughts.append(message.thinking)
                self._new_thought.append(message.thinking)
            for call in message.tool_calls or ():
                self._open_call(call.id, call.function.name).add(call.function.arguments)
        if chunk.done:
            self.whole = self._ended = True
            self.cut_off = chunk.done_reason == "length"
            if chunk.prompt_eval_count:
                self.usage = Usage(chunk.prompt_eval_count, chunk.eval_count)

    def _reasoning(self) -> Json:
        return {"thinking": "".join(self._thoughts)} if self._thoughts and self._calls else {}


class Ollama(Api):
    path = "/api/chat"
    draft = _Draft

    def __init__(self, choice: ModelChoice) -> None:
        super().__init__(choice)
        options = dict(choice.params)
        self._settings = {key: options.pop(key) for key in _NOT_OPTIONS if key in options}
        if isinstance(options.get("options"), dict):
            options |= options.pop("options")
        if self.window:
            options.setdefault("num_ctx", self.window)
        if isinstance(options.get("num_ctx"), int):
            self.window = options["num_ctx"]
        self._settings["options"] = options

    def _body(self, request: Request, messages: list[Raw], schema: Json | None) -> Json:
        return {
            "model": self.choice.name,
            "truncate": False,
            "shift": False,
            **({"format": schema} if schema else {}),
            **self._settings,
            "messages": [*system_message(request), *messages],
        }

    def _messages(self, round: Round) -> Iterator[Json]:
        names = {}
        if reply := round.reply:
            names = {call.id: call.name for call in reply.calls}
            calls = [_Call(_Function(c.name, Raw(valid_arguments(c))), c.id) for c in reply.calls]
            message = {"role": "assistant", "content": reply.text, **self._reasoning(reply)}
            yield message | {"tool_calls": calls} if calls else message
        for result in round.results:
            call = {"tool_call_id": result.call_id, "tool_name": names.get(result.call_id, "")}
            yield {"role": "tool", "content": result.text, **call}
        if round.questions:
            yield {"role": "user", "content": round.question}

    async def ask_window(self, http: Http, endpoint: Endpoint, draft: Draft) -> int | None:
        return await loaded_window(http, endpoint, self.choice.name)


async def loaded_window(http: Http, endpoint: Endpoint, name: str) -> int | None:
    """The size that the model is running with, which is often far below what it could take."""
    names = (name.lower(), f"{name}:latest".lower())
    loaded = await _list(http, endpoint, "/api/ps")
    return next((model.context_length for model in loaded if model.name.lower() in names), None)


async def installed(http: Http, endpoint: Endpoint) -> list[str]:
    return [model.name for model in await _list(http, endpoint, "/api/tags")]


async def _list(http: Http, endpoint: Endpoint, path: str) -> list[_Model]:
    return (await http.look_up(endpoint, path, _Listing) or _Listing()).models or []
