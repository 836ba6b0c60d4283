"""What differs from one provider's API to the next: the request, the stream and the window."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

import msgspec
from msgspec import Raw

from mmd.config.values import ModelChoice
from mmd.messages import AssistantMessage, Json, ToolSpec
from mmd.models.base import Request
from mmd.models.draft import Draft
from mmd.models.endpoint import Endpoint
from mmd.models.failures import ServerFault
from mmd.models.history import History, Round
from mmd.models.http import Http

_ABOUT_REASONING = re.compile(r"thinking|reasoning|signature", re.IGNORECASE)


class Api(ABC):
    """One session's use of an API."""

    path: ClassVar[str]
    draft: ClassVar[type[Draft]]

    def __init__(self, choice: ModelChoice) -> None:
        self.choice = choice
        self.window = choice.context_window
        self.history = History(self._messages)
        self._schema_sent = self._schema_refused = False
        self._reasoning_sent: set[int] = set()
        self._reasoning_refused: set[int] = set()
        self._tools: tuple[Sequence[ToolSpec], Raw] = ((), Raw())

    @abstractmethod
    def _body(self, request: Request, messages: list[Raw], schema: Json | None) -> Json:
        """All but the tools."""

    @abstractmethod
    def _messages(self, round: Round) -> Iterator[Json]: ...

    @abstractmethod
    async def ask_window(self, http: Http, endpoint: Endpoint, draft: Draft) -> int | None:
        """Ask the server that sent `draft` for its context size."""

    def _tool(self, tool: ToolSpec) -> Json:
        return {"type": "function", "function": tool}

    def _allows_schema_with_tools(self, endpoint: Endpoint) -> bool:
        """Most servers enforce a schema with a grammar, which leaves no way to call a tool."""
        return False

    def encode(self, request: Request, endpoint: Endpoint) -> bytes:
        schema = None
        fits = not request.tools or self._allows_schema_with_tools(endpoint)
        if request.output_schema and fits and not self._schema_refused:
            schema = dict(request.output_schema)
        self._schema_sent = schema is not None
        body = self._body(request, self.history.encode(request.messages), schema)
        if tools := tuple(request.tools):
            if tools != self._tools[0]:
                self._tools = tools, Raw(msgspec.json.encode(list(map(self._tool, tools))))
            body["tools"] = self._tools[1]
        return msgspec.json.encode(body)

    def give_way(self, fault: ServerFault) -> bool:
        """Leave out from now on an option that may be what the server refused, if there is one."""
        if self._reasoning_sent and fault.is_bad_request and _ABOUT_REASONING.search(fault.said):
            # A signature holds only after the very prompt that it was made for, which a summary
            # or an edited system prompt replaces. What the model thinks from now on is kept.
            self._reasoning_refused |= self._reasoning_sent
            self._reset_history()
            return True
        if self._schema_sent and (fault.is_bad_request or "schema" in fault.said.lower()):
            self._schema_refused = True
            return True
        return False

    def _reasoning(self, message: AssistantMessage) -> Json:
        """Only the model that wrote it gets it back."""
        reasoning: Json = (message.reasoning or {}).get(str(self.choice), {})
        if not reasoning or (key := hash(repr(reasoning))) in self._reasoning_refused:
            return {}
        self._reasoning_sent.add(key)
        return reasoning

    def _reset_history(self) -> None:
        self.history, self._reasoning_sent = History(self._messages), set()


def system_message(request: Request) -> list[Json]:
    return [{"role": "system", "content": request.system}] if request.system else []
