"""Ollama's own API. Unlike its OpenAI one, it can be told not to cut a prompt that is too long."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from mmd.config.values import ModelChoice
from mmd.events import Emit
from mmd.messages import Image, Json
from mmd.models import quirks
from mmd.models.apis.base import Api, system_message
from mmd.models.base import Request
from mmd.models.endpoint import Endpoint
from mmd.models.failures import from_stream
from mmd.models.history import Round, valid_arguments
from mmd.models.http import Http
from mmd.models.reply import ReplyBuilder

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


class _Details(Struct):
    family: str = ""


class _Model(Struct):
    name: str = ""
    context_length: int | None = None
    capabilities: list[str] | None = None
    details: _Details | None = None


class _Listing(Struct):
    models: list[_Model] | None = None


_decode = msgspec.json.Decoder(_Chunk).decode


class _Builder(ReplyBuilder):
    def __init__(self, emit: Emit) -> None:
        super().__init__(emit)
        self._thoughts: list[str] = []

    def _take(self, document: bytes) -> None:
        chunk = _decode(document)
        if chunk.error:
            raise from_stream(chunk.error)
        if message := chunk.message:
            self._new_text.append(message.content)
            if message.thinking:
                self._thoughts.append(message.thinking)
                self._new_thought.append(message.thinking)
            for call in message.tool_calls or ():
                self._open_call(call.id, call.function.name).add(call.function.arguments)
        if chunk.done:
            self._stop(chunk.done_reason or "stop")
            self._count(chunk.prompt_eval_count, chunk.eval_count)
            self._ended = True

    def _reasoning(self) -> Json:
        return {"thinking": "".join(self._thoughts)} if self._thoughts and self._calls else {}


class Ollama(Api):
    path = "/api/chat"
    builder = _Builder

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
        self._sees_images: bool | None = None

    async def drop_ignored_images(self, http: Http, endpoint: Endpoint, request: Request) -> bool:
        if self._sees_images or not (digests := self._images_to_send(request.messages)):
            return False
        if self._sees_images is None:
            capabilities = await _capabilities(http, endpoint, self.choice.name)
            self._sees_images = capabilities is None or "vision" in capabilities
        if not self._sees_images:
            self.set_dropped(self.dropped.union(digests))
        return not self._sees_images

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
            yield self._message("tool", result.text, result.images) | call
        if round.questions:
            question = round.question
            yield self._message("user", question.text, question.images)

    def _message(self, role: str, text: str, images: Sequence[Image]) -> Json:
        text, images = self._content(text, images)
        message: Json = {"role": role, "content": text}
        if images:
            message["images"] = [image.data for image in images]
        return message

    async def ask_window(self, http: Http, endpoint: Endpoint, builder: ReplyBuilder) -> int | None:
        return await loaded_window(http, endpoint, self.choice.name)


def is_same_model(listed: str, asked: str) -> bool:
    return listed.lower() in (asked.lower(), f"{asked}:latest".lower())


async def loaded_window(http: Http, endpoint: Endpoint, name: str) -> int | None:
    """Return the size that the model is running with, which is often far below its maximum."""
    native = msgspec.structs.replace(endpoint, url=endpoint.url.removesuffix("/v1"))
    listing = await http.look_up(native, "/api/ps", _Listing) or _Listing()
    loaded = (model for model in listing.models or () if is_same_model(model.name, name))
    return next((model.context_length for model in loaded), None)


async def installed(http: Http, endpoint: Endpoint) -> dict[str, bool] | None:
    """Return each installed model and whether it can call tools, or None if nothing answers."""
    if (listing := await http.look_up(endpoint, "/api/tags", _Listing)) is None:
        return None
    models = listing.models or []
    abilities = await asyncio.gather(*(_calls_tools(http, endpoint, model) for model in models))
    return {model.name: able for model, able in zip(models, abilities, strict=True)}


async def _calls_tools(http: Http, endpoint: Endpoint, model: _Model) -> bool:
    capabilities = model.capabilities
    if capabilities is None:
        capabilities = await _capabilities(http, endpoint, model.name)
    if capabilities is None:
        family = model.details.family if model.details else ""
        return not quirks.EMBEDDING_MODEL.search(f"{model.name} {family}")
    return "tools" in capabilities


async def _capabilities(http: Http, endpoint: Endpoint, name: str) -> list[str] | None:
    shown = await http.look_up(endpoint, "/api/show", _Model, {"model": name})
    return shown.capabilities if shown else None
