"""A conversation in the shape that strict servers demand, with each old message encoded once."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple
from weakref import WeakMethod

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from mmd.messages import AssistantMessage, Json, Message, ToolCall, ToolResult, UserMessage, join

MAX_IMAGE_BYTES = 20 << 20
"""Of all the images in a request. In base64 that stays under the 32 MB that Anthropic takes."""

_OLD_IMAGE_NOTE = "[An image is left out here to make room. Get it again if you need it.]"
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class Round(Struct):
    """One message from the model, and everything that it is told before its next."""

    reply: AssistantMessage | None = None
    results: list[ToolResult] = []
    questions: list[UserMessage] = []
    length: int = 0
    """How many messages of the conversation it covers."""

    @property
    def question(self) -> UserMessage:
        """All its user messages as one, since some chat templates refuse two in a row."""
        text = join(*(question.content for question in self.questions))
        images = tuple(image for question in self.questions for image in question.images)
        return UserMessage(text, images=images)


class _Position(NamedTuple):
    messages: int = 0
    encoded: int = 0
    image_bytes: int = 0


class EncodedHistory:
    """Encodes a growing conversation. Only a round that has changed is encoded again."""

    def __init__(self, translate: Callable[[Round], Iterator[Json]]) -> None:
        self.call_ids: set[str] = set()
        self.images_left_out = 0
        """How many of the oldest images found no room in the latest request."""
        # The method's owner holds this history, and a cycle would keep both past their session.
        self._translate = WeakMethod(translate)
        self._messages: list[Message] = []
        self._encoded: list[Raw] = []
        self._image_bytes = 0
        """Of the images that `_encoded` holds."""
        self._last_round = _Position()

    def encode(self, messages: Sequence[Message]) -> list[Raw]:
        if not self._only_adds_rounds(messages):
            self._go_back(self._last_round)
            if not self._only_adds_rounds(messages):
                self.clear()
        new = messages[len(self._messages) :]
        if self._image_bytes + _image_bytes(new) > MAX_IMAGE_BYTES:
            self.clear()
            new, self.images_left_out = _without_old_images(messages)
        for round in _rounds(new):
            start = len(self._messages)
            self._last_round = _Position(start, len(self._encoded), self._image_bytes)
            self._messages += messages[start : start + round.length]
            self._encoded += self._encode(round)
            self._image_bytes += _image_bytes([*round.results, *round.questions])
        return list(self._encoded)

    def clear(self) -> None:
        self._last_round = _Position()
        self._go_back(self._last_round)
        self.images_left_out = 0

    def _only_adds_rounds(self, messages: Sequence[Message]) -> bool:
        known = len(self._messages)
        if list(messages[:known]) != self._messages:  # by identity, mostly
            return False
        return known in (0, len(messages)) or _starts_round(messages[known])

    def _go_back(self, position: _Position) -> None:
        del self._messages[position.messages :], self._encoded[position.encoded :]
        self._image_bytes = position.image_bytes

    def _encode(self, round: Round) -> list[Raw]:
        if round.reply:
            self.call_ids.update(call.id for call in round.reply.calls)
        translate = self._translate()
        assert translate
        return [Raw(msgspec.json.encode(message)) for message in translate(round)]


def _image_bytes(messages: Sequence[Message]) -> int:
    return sum(
        len(image.data)
        for message in messages
        if not isinstance(message, AssistantMessage)
        for image in message.images
    )


def _without_old_images(messages: Sequence[Message]) -> tuple[list[Message], int]:
    """Put a note in place of each of the oldest images. Also return how many those are.

    Only half the room stays in use, so that the next requests start alike and the provider's
    cache serves them. Images that the model has yet to see may use all of it.
    """
    kept = list(messages)
    room = MAX_IMAGE_BYTES
    used = left_out = 0
    for index, message in reversed(list(enumerate(messages))):
        if isinstance(message, AssistantMessage):
            room = MAX_IMAGE_BYTES // 2
            continue
        old = sum((used := used + len(image.data)) > room for image in reversed(message.images))
        if old:
            text = join(message.text, *[_OLD_IMAGE_NOTE] * old)
            kept[index] = replace(message, text=text, images=message.images[old:])
            left_out += old
    return kept, left_out


def _starts_round(message: Message) -> bool:
    """Return whether this is a reply to send. Servers refuse an empty one."""
    return isinstance(message, AssistantMessage) and bool(message.calls or message.text.strip())


def _rounds(messages: Sequence[Message]) -> list[Round]:
    rounds = [Round()]
    for message in messages:
        if isinstance(message, UserMessage):
            rounds[-1].questions.append(message)
        elif isinstance(message, ToolResult):
            rounds[-1].results.append(message)
        elif _starts_round(message):
            rounds.append(Round(message))
        rounds[-1].length += 1
    return rounds if rounds[0].length else rounds[1:]


def parse_object(text: str) -> Json | None:
    """Return the JSON object that `text` holds, or None if it holds anything else."""
    try:
        return msgspec.json.decode(text, type=Json)
    except (msgspec.DecodeError, RecursionError):
        return None


def valid_arguments(call: ToolCall) -> str:
    """Return the call's arguments, or `{}` if they are no JSON object, which servers refuse."""
    return "{}" if parse_object(call.arguments) is None else call.arguments


def valid_name(name: str) -> str:
    """Replace the characters that servers refuse in a tool's name or a call's id."""
    return _NOT_IN_A_NAME.sub("_", name) or "_"
