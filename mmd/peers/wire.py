"""What an ACP agent sends its client, as far as mm has a use for it."""

from contextlib import suppress
from typing import Annotated, Any, Protocol

import msgspec
from msgspec import Meta, Struct, field

from mmclient import contract
from mmd.events import CallView, Diff
from mmd.jsonrpc import RpcError
from mmd.messages import Json, Usage

GREETING: Json = {
    "protocolVersion": contract.ACP_VERSION,
    "clientCapabilities": {
        "fs": {"readTextFile": False, "writeTextFile": False},
        "terminal": False,
    },
    "clientInfo": {"name": "mm", "version": contract.VERSION},
}
_KINDS = ("read", "edit", "delete", "move", "search", "execute", "think", "fetch")
_ERROR_CHARACTERS = 500

_Count = Annotated[int, Meta(ge=0, le=1 << 40)]


class _Shape(Struct, frozen=True, rename="camel", kw_only=True):
    pass


class Traits(_Shape, frozen=True):
    is_mm: bool = False
    can_close: bool = False
    reopening_method: str | None = None


class _Tokens(_Shape, frozen=True):
    input_tokens: _Count
    output_tokens: _Count
    cached_tokens: _Count = 0
    estimated: bool = False


class Ending(_Shape, frozen=True):
    """How a turn ended. Only another mm tells more than the reason and the tokens."""

    stop_reason: str | None = None
    answer: str | None = None
    error: str | None = None
    tokens: Any = field(name="usage", default=None)
    steps: _Count = 0
    relays: _Count = 0

    @property
    def usage(self) -> Usage | None:
        """ACP has not settled how tokens are reported, so what mm cannot read is no error."""
        with suppress(msgspec.ValidationError):
            usage = Usage(*msgspec.structs.astuple(msgspec.convert(self.tokens, _Tokens)))
            return usage if usage.total else None
        return None


class Petition(_Shape, frozen=True):
    """What another mm adds to a permission request."""

    chain: tuple[str, ...] = ()
    tool: str | None = None
    title: str | None = None
    reason: str | None = None


class _Block(_Shape, frozen=True):
    text: str = ""


class _Chunk(_Shape, frozen=True):
    content: _Block


class _Content(_Shape, frozen=True):
    type: str = ""
    content: _Block = _Block()
    path: str = ""
    old_text: str | None = None
    new_text: str | None = None


class CallReport(_Shape, frozen=True):
    """A call or an update of it: only what has changed is set."""

    tool_call_id: str
    title: str | None = None
    kind: str | None = None
    status: str | None = None
    raw_input: Any = None
    content: list[_Content] | None = None
    locations: list[_Content] | None = None

    def after(self, earlier: "CallReport") -> "CallReport":
        fields = msgspec.structs.asdict(self)
        changes = {name: value for name, value in fields.items() if value is not None}
        return msgspec.structs.replace(earlier, **changes)

    @property
    def view(self) -> CallView:
        parts = (part for part in self.content or () if part.type == "diff")
        diffs = tuple(Diff(part.path, part.old_text, part.new_text or "") for part in parts)
        return CallView(
            self.title or "a tool call",
            self.kind if self.kind in _KINDS else "other",
            self.raw_input,
            diff=diffs[0] if diffs else None,
            more_diffs=diffs[1:],
        )

    @property
    def remarks(self) -> list[str]:
        """What the call says of itself that its view has no place for."""
        paths = [location.path for location in self.locations or ()]
        return list(filter(None, paths + [part.content.text for part in self.content or ()]))


class _Option(_Shape, frozen=True):
    option_id: str
    kind: str


class _PermissionRequest(_Shape, frozen=True):
    tool_call: CallReport
    options: list[_Option]


class _PromptResponse(_Shape, frozen=True):
    stop_reason: str


class Listener(Protocol):
    def hear(self, text: str) -> None: ...

    def overhear(self, thought: str) -> None: ...

    def notice(self, text: str) -> None: ...

    def call(self, report: CallReport) -> None: ...

    async def permit(self, report: CallReport, petition: Petition) -> tuple[bool, str]:
        """Whether the call may run, and if not, why."""

    def end(self, ending: Ending) -> None:
        """Also for a turn that failed or was cancelled, if the agent says what it used."""


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _extras(message: Json) -> Json:
    return as_object(as_object(message.get("_meta")).get("mm"))


def read_traits(greeting: Json) -> Traits:
    capabilities = as_object(greeting.get("agentCapabilities"))
    sessions = as_object(capabilities.get("sessionCapabilities"))
    loading = "session/load" if capabilities.get("loadSession") else None
    return Traits(
        as_object(greeting.get("agentInfo")).get("name") == "mm",
        sessions.get("close") is not None,
        loading if sessions.get("resume") is None else "session/resume",
    )


def deliver(update: Json, listener: Listener) -> None:
    match update.get("sessionUpdate"):
        case "agent_message_chunk" if text := msgspec.convert(update, _Chunk).content.text:
            if _extras(update).get("notice"):
                quoted = text.strip().splitlines()
                listener.notice("\n".join(line.removeprefix("> ") for line in quoted))
            else:
                listener.hear(text)
        case "agent_thought_chunk":
            listener.overhear(msgspec.convert(update, _Chunk).content.text)
        case "tool_call" | "tool_call_update":
            listener.call(msgspec.convert(update, CallReport))


async def answer_permission(params: Json, listener: Listener) -> Json | None:
    """Only "once" is ever chosen: an agent may keep "always" beyond this user's session."""
    request = msgspec.convert(params, _PermissionRequest)
    choices = {option.kind: option.option_id for option in reversed(request.options)}
    if "allow_once" in choices:
        petition = msgspec.convert(_extras(params), Petition)
        allowed, reason = await listener.permit(request.tool_call, petition)
    else:
        allowed, reason = False, "a call was declined, since it could not be allowed just once"
        listener.notice(reason)
    if (choice := choices.get("allow_once" if allowed else "reject_once")) is None:
        return None
    outcome = {"outcome": "selected", "optionId": choice}
    return {"outcome": outcome, "_meta": {"mm": {"reason": reason}}}


def read_ending(result: Json) -> Ending:
    reason = msgspec.convert(result, _PromptResponse).stop_reason
    told = {"usage": result.get("usage"), **_extras(result), "stopReason": reason}
    return msgspec.convert(told, Ending)


def read_failed_ending(error: RpcError) -> Ending:
    return msgspec.convert(error.data, Ending)


def describe_error(error: RpcError) -> str:
    """The official libraries say "Internal error", and put the cause under `details`."""
    details = as_object(error.data).get("details")
    return (f"{error}: {details}" if details else str(error))[:_ERROR_CHARACTERS]
