"""What an ACP agent sends its client, as far as mm has a use for it."""

from typing import Any, Protocol

import msgspec
from msgspec import Struct, field

from mmd.events import CallView, Diff
from mmd.messages import Json, Usage

_KINDS = ("read", "edit", "delete", "move", "search", "execute", "think", "fetch")


class _Shape(Struct, frozen=True, rename="camel", kw_only=True):
    pass


class _Extras(_Shape, frozen=True):
    """What another mm adds under `_meta.mm`."""

    notice: bool = False
    reason: str | None = None
    error: str | None = None
    usage: Usage | None = None
    steps: int = 0
    relays: int = 0
    joined: bool = False


class _Message(_Shape, frozen=True, kw_only=True):
    meta: Json | None = field(name="_meta", default=None)

    @property
    def extras(self) -> _Extras:
        return msgspec.convert((self.meta or {}).get("mm", {}), _Extras)


class _Content(_Shape, frozen=True):
    type: str = ""
    text: str = ""
    path: str = ""
    old_text: str | None = None
    new_text: str = ""


class _Chunk(_Message, frozen=True):
    content: _Content


class CallReport(_Shape, frozen=True):
    """A call or an update of it: only what has changed is set."""

    tool_call_id: str
    title: str | None = None
    kind: str | None = None
    status: str | None = None
    raw_input: Any = None
    content: list[_Content] | None = None

    def view(self, earlier: CallView) -> CallView:
        diffs = (
            Diff(c.path, c.old_text, c.new_text) for c in self.content or () if c.type == "diff"
        )
        return CallView(
            self.title or earlier.title,
            self.kind if self.kind in _KINDS else earlier.kind,
            earlier.input if self.raw_input is None else self.raw_input,
            diff=next(diffs, earlier.diff),
        )


class _Option(_Shape, frozen=True):
    option_id: str
    kind: str


class _PermissionRequest(_Message, frozen=True):
    tool_call: CallReport
    options: list[_Option]


class _PromptResponse(_Message, frozen=True):
    stop_reason: str
    usage: Usage | None = None


class Ending(Struct, frozen=True):
    stop_reason: str
    error: str | None
    usage: Usage | None
    steps: int
    relays: int
    counted: bool
    """The callee was an mm that joined this tree, which has counted all it used."""


class Listener(Protocol):
    def hear(self, text: str) -> None: ...

    def notice(self, text: str) -> None: ...

    def call(self, report: CallReport) -> None: ...

    async def permit(self, report: CallReport, demand: str | None) -> tuple[bool, str]:
        """Whether the call may run, and if not, why."""


def deliver(update: Json, listener: Listener) -> None:
    kind = update.get("sessionUpdate")
    if kind == "agent_message_chunk":
        chunk = msgspec.convert(update, _Chunk)
        if chunk.extras.notice:
            listener.notice(chunk.content.text.strip())
        elif chunk.content.text:
            listener.hear(chunk.content.text)
    elif kind in ("tool_call", "tool_call_update"):
        listener.call(msgspec.convert(update, CallReport))


async def answer_permission(params: Json, listener: Listener) -> Json | None:
    """Only "once" is ever chosen: an agent may keep "always" beyond this user's session."""
    request = msgspec.convert(params, _PermissionRequest)
    allowed, reason = await listener.permit(request.tool_call, request.extras.reason)
    for option in request.options:
        if option.kind == ("allow_once" if allowed else "reject_once"):
            outcome = {"outcome": "selected", "optionId": option.option_id}
            return {"outcome": outcome, "_meta": {"mm": {"reason": reason}}}
    return None


def read_ending(result: Json) -> Ending:
    response = msgspec.convert(result, _PromptResponse)
    extras, usage = response.extras, response.extras.usage or response.usage
    usage = usage if usage and usage.total else None
    return Ending(
        response.stop_reason, extras.error, usage, extras.steps, extras.relays, extras.joined
    )
