"""What every API shares: the encoded history, the tools, and options that a server may reject."""

from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Hashable, Iterator, Sequence, Set
from typing import Any, ClassVar

import msgspec
from msgspec import Raw

from mmd.cache import LruCache
from mmd.config.values import ModelChoice
from mmd.messages import AssistantMessage, Image, Json, Message, ToolSpec, Usage, join
from mmd.models import quirks
from mmd.models.base import Request
from mmd.models.endpoint import Endpoint
from mmd.models.failures import ServerFault
from mmd.models.history import EncodedHistory, Round
from mmd.models.http import Http
from mmd.models.quirks import Option
from mmd.models.reply import ReplyBuilder
from mmd.models.tool_schemas import acceptable

CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_IMAGE_NOTE = "[An image is left out here, because the model's server does not accept it.]"

_encoded_tools: LruCache[tuple[type, bytes], Raw] = LruCache(64, 32 << 20, len)
"""Each set of tools in each API's form, so that a new session need not convert it again."""


class Api(ABC):
    """One session's use of an API."""

    path: ClassVar[str]
    builder: ClassVar[type[ReplyBuilder]]

    def __init__(self, choice: ModelChoice) -> None:
        self.choice = choice
        self.window = choice.context_window
        self.history = EncodedHistory(self._messages)
        self.dropped: frozenset[Hashable] = frozenset()
        """The options, images and pieces of reasoning that are left out of requests."""
        self._sent: set[Option] = set()
        self._tools: tuple[ToolSpec, ...] = ()
        self._tools_json = Raw()

    @abstractmethod
    def _body(self, request: Request, messages: list[Raw], schema: Json | None) -> Json:
        """Return the request's body, without the tools."""

    @abstractmethod
    def _messages(self, round: Round) -> Iterator[Json]:
        """Yield a round's messages in this API's form."""

    @abstractmethod
    async def ask_window(self, http: Http, endpoint: Endpoint, builder: ReplyBuilder) -> int | None:
        """Ask the server for its context size. `builder` holds its latest reply."""

    async def drop_ignored_images(self, http: Http, endpoint: Endpoint, request: Request) -> bool:
        """Drop the images that the server would silently ignore. Return whether there were any."""
        return False

    def reached_token_limit(self, usage: Usage) -> bool:
        """Return whether the counts show that a reply was cut off, though its server won't say."""
        return False

    def _tool(self, tool: ToolSpec) -> Json:
        return {"type": "function", "function": tool}

    def _allows_schema_with_tools(self, endpoint: Endpoint) -> bool:
        """Most servers enforce a schema with a grammar, which leaves no way to call a tool."""
        return bool(quirks.OPENAI_ADDRESS.search(endpoint.url))

    def encode(self, request: Request, endpoint: Endpoint) -> bytes:
        self._sent.clear()
        schema = None
        fits = not request.tools or self._allows_schema_with_tools(endpoint)
        if request.output_schema and fits and self._use(Option.OUTPUT_SCHEMA):
            schema = dict(request.output_schema)
        body = self._body(request, self.history.encode(request.messages), schema)
        if request.tools:
            body["tools"] = self._encode_tools(tuple(request.tools))
        return msgspec.json.encode(body)

    def drop_rejected_option(self, request: Request, fault: ServerFault) -> Option | None:
        """Leave out of later requests an option that the server may have rejected, if any."""
        for option in fault.blamed_options:
            if parts := self._sent_parts(option, request.messages):
                self.set_dropped(self.dropped | parts)
                return option
        return None

    def set_dropped(self, dropped: frozenset[Hashable]) -> None:
        if dropped != self.dropped:
            self.dropped = dropped
            self.history.clear()

    def _use(self, option: Option) -> bool:
        """Return whether to send an option, and note that this request has it."""
        if option in self.dropped:
            return False
        self._sent.add(option)
        return True

    def _sent_parts(self, option: Option, messages: Sequence[Message]) -> Set[Hashable]:
        """Return what to drop for an option. Later images and reasoning are tried afresh."""
        if option is Option.PAST_REASONING:
            replies = (message for message in messages if isinstance(message, AssistantMessage))
            return {_key_of(found) for found in map(self._reasoning, replies) if found}
        if option is Option.IMAGES:
            digests = self._images_to_send(messages)
            # The server may take some images, and only refuse this many: try the newest alone.
            return set(digests) - set(digests[-1:]) or set(digests)
        return {option} & self._sent

    def _images_to_send(self, messages: Sequence[Message]) -> list[str]:
        """Return the digests of the conversation's images, oldest first."""
        return [
            image.digest
            for message in messages
            if not isinstance(message, AssistantMessage)
            for image in message.images
            if image.digest not in self.dropped
        ]

    def _reasoning(self, message: AssistantMessage) -> Json:
        """Return the reasoning to send back. Only the model that wrote it gets it."""
        reasoning: Json = (message.reasoning or {}).get(str(self.choice), {})
        return {} if reasoning and _key_of(reasoning) in self.dropped else reasoning

    def _content(self, text: str, images: Sequence[Image]) -> tuple[str, list[Image]]:
        """Return the text and the images to send, with a note for each image that is left out."""
        kept = [image for image in images if image.digest not in self.dropped]
        return join(text, *[_IMAGE_NOTE] * (len(images) - len(kept))), kept

    def _ask_for_caching(self, body: Json, messages: list[Raw]) -> None:
        """Have Claude cache the conversation so far, in the best way that the server accepts."""
        if self._use(Option.AUTOMATIC_CACHING):
            body |= CACHE_MARK
        elif messages and self._use(Option.CACHE_MARKS):
            last = msgspec.json.decode(messages[-1])
            if isinstance(last["content"], str):
                last["content"] = [{"type": "text", "text": last["content"]}]
            last["content"][-1] |= CACHE_MARK
            messages[-1] = Raw(msgspec.json.encode(last))

    def _encode_tools(self, tools: tuple[ToolSpec, ...]) -> Raw:
        if tools != self._tools:
            key = (type(self), msgspec.json.encode(tools))
            if not (encoded := _encoded_tools.get(key)):
                encoded = Raw(msgspec.json.encode([self._tool(acceptable(t)) for t in tools]))
                _encoded_tools.put(key, encoded)
            self._tools = tools
            self._tools_json = encoded
        return self._tools_json


def _key_of(reasoning: Json) -> int:
    return hash(repr(reasoning))


def system_message(request: Request) -> list[Json]:
    return [{"role": "system", "content": request.system}] if request.system else []


def data_url(image: Image) -> str:
    return f"data:{image.mime_type};base64,{b64encode(image.data).decode()}"


def set_nested_default(body: Json, group: str, name: str, value: Any) -> None:
    """Set a field of a nested object, unless `params` has set it."""
    given = body.get(group)
    body[group] = {name: value, **(given if isinstance(given, dict) else {})}
