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
_MODES_THAT_ASK = ("default", "read-only", "ask")
"""Claude Code's and Gemini CLI's, Codex's, and the one of ACP's own examples."""
_MODES_THAT_ONLY_PLAN = ("plan",)

_Count = Annotated[int, Meta(ge=0, le=1 << 40)]


class _Shape(Struct, frozen=True, rename="camel", kw_only=True):
    pass


class Capabilities(_Shape, frozen=True):
    is_mm: bool = False
    can_close: bool = False
    reopening_method: str | None = None


class _Tokens(_Shape, frozen=True):
    input_tokens: _Count
    output_tokens: _Count
    cached_read_tokens: _Count | None = None
    cached_write_tokens: _Count | None = None
    thought_tokens: _Count | None = None
    total_tokens: _Count | None = None
    # Another mm counts these as a part of the input and the output.
    cached_tokens: _Count = 0
    cache_write_tokens: _Count = 0
    reasoning_tokens: _Count = 0
    estimated: bool = False
    cost: Annotated[float, Meta(ge=0)] | None = None

    @property
    def usage(self) -> Usage:
        """Agents differ on whether the input includes the cache. Their total settles it."""
        reads, writes = self.cached_read_tokens or 0, self.cached_write_tokens or 0
        thoughts = self.thought_tokens or 0
        counted = self.input_tokens + self.output_tokens
        total = self.total_tokens or counted + reads + writes + thoughts
        beyond = max(0, total - counted)
        cache = min(beyond, reads + writes)
        return Usage(
            input_tokens=self.input_tokens + cache,
            output_tokens=self.output_tokens + beyond - cache,
            cached_tokens=reads or self.cached_tokens,
            cache_write_tokens=writes or self.cache_write_tokens,
            reasoning_tokens=thoughts or self.reasoning_tokens,
            estimated=self.estimated,
            cost=self.cost,
        )


class TurnEnding(_Shape, frozen=True):
    """How a turn ended. Only another mm tells more than the reason and the tokens."""

    stop_reason: str | None = None
    answer: str | None = None
    error: str | None = None
    tokens: Any = field(name="usage", default=None)
    steps: _Count = 0
    relays: _Count = 0
    status: int = contract.ANSWERED

    @property
    def usage(self) -> Usage | None:
        """ACP has not settled how tokens are reported, so what mm cannot read is no error."""
        with suppress(msgspec.ValidationError):
            usage = msgspec.convert(self.tokens, _Tokens).usage
            return usage if usage.total else None
        return None


class PermissionMeta(_Shape, frozen=True):
    """What another mm adds to a permission request."""

    chain: tuple[str, ...] = ()
    tool: str | None = None
    title: str | None = None
    reason: str | None = None
    reach: str | None = None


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


class _Mode(_Shape, frozen=True):
    id: str


class Modes(_Shape, frozen=True):
    """The modes of a conversation. They decide which calls the agent asks about."""

    current_mode_id: str
    available_modes: list[_Mode]

    @property
    def asking_mode(self) -> str:
        """The mode to work in so that calls are put to the client, as far as mm knows one."""
        offered = [self.current_mode_id, *(mode.id for mode in self.available_modes)]
        if self.current_mode_id in _MODES_THAT_ONLY_PLAN:
            return self.current_mode_id
        return next((mode for mode in offered if mode in _MODES_THAT_ASK), self.current_mode_id)


class _PromptResponse(_Shape, frozen=True):
    stop_reason: str


class Listener(Protocol):
    def on_text(self, text: str) -> None: ...

    def on_thought(self, thought: str) -> None: ...

    def on_notice(self, text: str) -> None: ...

    def on_call(self, report: CallReport) -> None: ...

    async def permit(self, report: CallReport, meta: PermissionMeta) -> tuple[bool, str]:
        """Return whether the call may run, and if not, why."""

    def on_end(self, ending: TurnEnding) -> None:
        """Also called for a failed or cancelled turn, if the agent says what it used."""


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _extras(message: Json) -> Json:
    return as_object(as_object(message.get("_meta")).get("mm"))


def read_capabilities(greeting: Json) -> Capabilities:
    capabilities = as_object(greeting.get("agentCapabilities"))
    sessions = as_object(capabilities.get("sessionCapabilities"))
    loading = "session/load" if capabilities.get("loadSession") else None
    return Capabilities(
        as_object(greeting.get("agentInfo")).get("name") == "mm",
        sessions.get("close") is not None,
        loading if sessions.get("resume") is None else "session/resume",
    )


def read_modes(opened: Json) -> Modes | None:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(opened.get("modes"), Modes)
    return None


def deliver(update: Json, listener: Listener) -> None:
    match update.get("sessionUpdate"):
        case "agent_message_chunk" if text := msgspec.convert(update, _Chunk).content.text:
            if _extras(update).get("notice"):
                quoted = text.strip().splitlines()
                listener.on_notice("\n".join(line.removeprefix("> ") for line in quoted))
            else:
                listener.on_text(text)
        case "agent_thought_chunk":
            listener.on_thought(msgspec.convert(update, _Chunk).content.text)
        case "tool_call" | "tool_call_update":
            listener.on_call(msgspec.convert(update, CallReport))


async def answer_permission(params: Json, listener: Listener) -> Json | None:
    """Answer a request. Never choose "always", which an agent may keep beyond this session."""
    request = msgspec.convert(params, _PermissionRequest)
    choices = {option.kind: option.option_id for option in reversed(request.options)}
    if "allow_once" in choices:
        meta = msgspec.convert(_extras(params), PermissionMeta)
        allowed, reason = await listener.permit(request.tool_call, meta)
    else:
        allowed, reason = False, "a call was declined, since it could not be allowed just once"
        listener.on_notice(reason)
    if (choice := choices.get("allow_once" if allowed else "reject_once")) is None:
        return None
    outcome = {"outcome": "selected", "optionId": choice}
    return {"outcome": outcome, "_meta": {"mm": {"reason": reason}}}


def read_ending(result: Json) -> TurnEnding:
    reason = msgspec.convert(result, _PromptResponse).stop_reason
    told = {"usage": result.get("usage"), **_extras(result), "stopReason": reason}
    return msgspec.convert(told, TurnEnding)


def read_failed_ending(error: RpcError) -> TurnEnding:
    return msgspec.convert(error.data, TurnEnding)


def describe_error(error: RpcError) -> str:
    """Return the error with its `details`, where the official libraries put the cause."""
    details = as_object(error.data).get("details")
    return (f"{error}: {details}" if details else str(error))[:_ERROR_CHARACTERS]
