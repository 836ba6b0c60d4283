"""The library's results, events and approvals. Their fields are those of `mm --events`."""

import re
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, ClassVar, Literal, TypeVar

from mmclient.contract import Failure, Json
from mmclient.formats import public_result

Choice = Literal["once", "session", "always", "no"]
_Value = TypeVar("_Value")


@dataclass(slots=True)
class Text:
    """A piece of the agent's reply."""

    type: ClassVar[Literal["text"]] = "text"
    text: str


@dataclass(slots=True)
class Call:
    """A tool call that the model has made."""

    type: ClassVar[Literal["call"]] = "call"
    id: str
    tool: str
    chain: list[str]
    title: str
    input: Any


@dataclass(slots=True)
class CallResult:
    """The end of the `Call` that has the same `id`."""

    type: ClassVar[Literal["result"]] = "result"
    id: str
    tool: str
    chain: list[str]
    failed: bool
    outcome: str | None
    output: str
    sandboxed: bool | None
    approved_by: str | None
    duration_ms: float | None


@dataclass(slots=True)
class HookRun:
    type: ClassVar[Literal["hook"]] = "hook"
    event: str
    subject: str | None
    hook: str
    outcome: str
    reason: str | None
    duration_ms: float
    agent: str


@dataclass(slots=True)
class Relay:
    """The start or the end of a question to another agent."""

    type: ClassVar[Literal["relay"]] = "relay"
    chain: list[str]
    agent: str
    via: str
    status: str


@dataclass(slots=True)
class Notice:
    """What `mm` would tell its user on stderr."""

    type: ClassVar[Literal["notice"]] = "notice"
    text: str


@dataclass(slots=True)
class Usage:
    """What a question used, its callees included. `cost` is in dollars, or None if unknown."""

    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    cost: float | None
    estimated: bool


@dataclass(slots=True)
class Result:
    """How a question ended. `answer` is empty if there is none."""

    status: int
    answer: str
    data: Any
    error: str | None
    error_kind: str | None
    session_id: str
    model: str
    calls: int
    usage: Usage | None
    hooks: list[HookRun]
    notices: list[str]
    unsent: list[str]
    """The text given to `steer` that the model never got."""


@dataclass(slots=True)
class Done:
    """The last event of a question."""

    type: ClassVar[Literal["done"]] = "done"
    result: Result


Event = Text | Call | CallResult | HookRun | Relay | Notice | Done


@dataclass(slots=True)
class Approval:
    """A call that may run only if somebody says yes."""

    tool: str
    chain: list[str]
    title: str
    input: Any
    reach: str | None
    """`inside` or `outside` the sandbox, `unconfined` if there is none, `host`, or not known."""
    reason: str | None
    choices: list[Choice]


class TurnFailed(Failure):
    """A question that got no whole answer. `result` holds what there is."""

    def __init__(self, result: Result) -> None:
        super().__init__(result.error or "the question got no answer", result.status)
        self.result = result

    def __reduce__(self) -> tuple[type["TurnFailed"], tuple[Result]]:
        return TurnFailed, (self.result,)


_EVENT_TYPES: dict[str, type[Event]] = {
    kind.type: kind for kind in (Text, Call, CallResult, HookRun, Relay, Notice)
}


def read_event(event: Json) -> Event:
    return _read(_EVENT_TYPES[event["type"]], event)


def read_result(sent: Json) -> Result:
    result = public_result(sent)
    result["answer"] = result["answer"] or ""
    result["usage"] = result["usage"] and _read(Usage, result["usage"])
    result["hooks"] = [_read(HookRun, run) for run in result["hooks"]]
    return _read(Result, sent | result)


def read_approval(params: Json) -> Approval:
    choices = [option["optionId"] for option in params["options"]]
    more = {"input": params["toolCall"].get("rawInput"), "choices": choices}
    return _read(Approval, params["_meta"]["mm"] | more)


def _read(kind: type[_Value], value: Json) -> _Value:
    return kind(*map(value.get, _json_keys(kind)))  # type: ignore[arg-type]


@cache
def _json_keys(kind: Any) -> list[str]:
    return [re.sub("_(.)", lambda found: found[1].upper(), each.name) for each in fields(kind)]
