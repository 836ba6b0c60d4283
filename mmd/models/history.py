"""A conversation in the shape that strict servers demand, with each old message encoded once."""

import re
from collections.abc import Callable, Iterator, Sequence
from weakref import WeakMethod

import msgspec
from msgspec import Raw, Struct

from mmd.messages import AssistantMessage, Json, Message, ToolCall, ToolResult, UserMessage, join

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class Round(Struct):
    """A message of the model's, and all that it is told before its next."""

    reply: AssistantMessage | None = None
    results: list[ToolResult] = []
    questions: list[str] = []
    length: int = 0
    """How many messages of the conversation it covers."""

    @property
    def question(self) -> str:
        """Some templates refuse two user messages in a row."""
        return join(*self.questions)


class History:
    def __init__(self, translate: Callable[[Round], Iterator[Json]]) -> None:
        self.call_ids: set[str] = set()
        # The method's owner holds this history, and a cycle would keep both past their session.
        self._translate = WeakMethod(translate)
        self._settled: list[Message] = []
        self._encoded: list[Raw] = []

    def encode(self, messages: Sequence[Message]) -> list[Raw]:
        if list(messages[: len(self._settled)]) != self._settled:  # by identity, mostly
            self._settled, self._encoded = [], []
        *closed, last = _rounds(messages[len(self._settled) :])
        for round in closed:
            start = len(self._settled)
            self._settled += messages[start : start + round.length]
            self._encoded += self._encode(round)
        return self._encoded + self._encode(last)

    def _encode(self, round: Round) -> list[Raw]:
        if round.reply:
            self.call_ids.update(call.id for call in round.reply.calls)
        translate = self._translate()
        assert translate
        return [Raw(msgspec.json.encode(message)) for message in translate(round)]


def _rounds(messages: Sequence[Message]) -> list[Round]:
    rounds = [Round()]
    for message in messages:
        if isinstance(message, UserMessage):
            rounds[-1].questions.append(message.content)
        elif isinstance(message, ToolResult):
            rounds[-1].results.append(message)
        elif message.calls or message.text.strip():  # servers refuse an empty one
            rounds.append(Round(message))
        rounds[-1].length += 1
    return rounds


def parse_object(text: str) -> Json | None:
    try:
        return msgspec.json.decode(text, type=Json)
    except (msgspec.DecodeError, RecursionError):
        return None


def valid_arguments(call: ToolCall) -> str:
    """The call's arguments as a JSON object, which is all that servers take back."""
    return "{}" if parse_object(call.arguments) is None else call.arguments


def valid_name(name: str) -> str:
    """A model may call a tool by a name that its server would refuse to hear again."""
    return _NOT_IN_A_NAME.sub("_", name) or "_"
