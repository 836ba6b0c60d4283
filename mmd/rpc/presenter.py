"""The agent's `Client`, over ACP: one session's updates, approvals and editor files."""

import asyncio
from collections.abc import Iterable
from typing import Self

import msgspec
from msgspec import Struct

from mmclient.text import hook_list
from mmd.errors import ToolError
from mmd.events import AcpEvent, CallEnded, Event, Notice, Progress
from mmd.jsonrpc import Disconnected, Peer, RpcError
from mmd.messages import Entry, Json
from mmd.rpc import updates
from mmd.rpc.alias import FolderAlias
from mmd.rpc.methods import Params
from mmd.rpc.params import FileCapabilities, Hello
from mmd.session.client import Approval, ApprovalReply, Choice
from mmd.session.state import Session
from mmd.tools.base import Editor


class _Outcome(Struct, frozen=True, rename="camel"):
    outcome: str
    option_id: str | None = None


class _Permission(Params, frozen=True):
    outcome: _Outcome


class _FileContent(Struct, frozen=True):
    content: str


def _options(approval: Approval) -> dict[Choice, tuple[str, str]]:
    """Return the label and ACP's kind for each choice that is on offer."""
    options: dict[Choice, tuple[str, str]] = {}
    if approval.reach == "host":
        options["session"] = "Allow this host for this session", "allow_once"
        options["always"] = "Always allow this host in this project", "allow_always"
    else:
        options["once"] = "Allow once", "allow_once"
        if approval.covers:
            options["session"] = f"Allow {approval.covers} for this session", "allow_always"
    options["no"] = "Decline", "reject_once"
    return options


class Presenter:
    def __init__(self, peer: Peer, hello: Hello, files: FileCapabilities, is_mm: bool) -> None:
        """`is_mm` is whether the client is an mm that has this one as a callee."""
        self._peer = peer
        self._hello = hello
        self.streams = hello.stream
        self._reads_meta = hello.events or is_mm
        self.can_read, self.can_write = files.read_text_file, files.write_text_file
        self._session_id: str | None = None
        self._early: list[Event] = []
        self.alias = FolderAlias()

    def for_session(self, session_id: str) -> Self:
        self._session_id = session_id
        return self

    def announce(self, session: Session) -> None:
        """Send what had to wait until the client knew its session's id."""
        self._session_id = session.id
        early, self._early = self._early, []
        for event in early:
            self.emit(event)
        self.advertise(session)

    def held_notices(self) -> list[str]:
        """Return what a session that failed to open had to say."""
        return [event.text for event in self._early if isinstance(event, Notice)]

    def spell_out(self, text: str) -> None:
        """Put in the thread what mm's own clients take from `_meta`."""
        if not self._reads_meta:
            self.emit(Notice(text))

    def list_hooks(self, runs: Iterable[Json]) -> None:
        if lines := hook_list(runs):
            self.spell_out("\n".join(f"- {line}" for line in lines))

    def advertise(self, session: Session) -> None:
        if self._hello.stream:
            self._update(updates.commands_of(session.agent, session.skills.values()))

    def update_options(self, options: Json) -> None:
        if self._session_id:  # until then, the response that opens the session has them
            self._update({"sessionUpdate": "config_option_update", **options})

    async def replay(self, session_id: str, entries: Iterable[Entry]) -> None:
        self._session_id = session_id
        for update in updates.of_history(entries):
            self._update(update)
            await self.drain()

    async def drain(self) -> None:
        await self._peer.drain()
        await asyncio.sleep(0)

    def emit(self, event: Event) -> None:
        hello = self._hello
        if isinstance(event, CallEnded) and event.refused and not hello.events:
            event = msgspec.structs.replace(event, output="")
        if hello.events and not isinstance(event, AcpEvent):
            if self.streams or isinstance(event, Notice | Progress):
                self._peer.notify("_mm/event", event)
        elif self.streams and self._session_id:
            self._update(updates.of_event(event))
        elif self.streams:
            self._early.append(event)

    def _update(self, update: Json | None) -> None:
        if update:
            update = self.alias.applied(update)
            self._peer.notify("session/update", {"sessionId": self._session_id, "update": update})

    async def approve(self, approval: Approval) -> ApprovalReply | None:
        # With no id yet, it is a sessionStart hook's `mm` that asks.
        if self._session_id is None or not self._hello.approvals:
            return None
        options = _options(approval)
        extras = {
            "chain": approval.chain,
            "tool": approval.tool,
            "title": approval.view.title,
            "reason": approval.demand,
            "reach": approval.reach,
        }
        call = updates.tool_call(approval.call_id, approval.chain, approval.view)
        request = {
            "sessionId": self._session_id,
            "toolCall": self.alias.applied(call),
            "options": [
                {"optionId": key, "name": name, "kind": kind}
                for key, (name, kind) in options.items()
            ],
            "_meta": {"mm": extras},
        }
        if approval.demand:
            self.spell_out(f"this needs your approval: {approval.demand}")
        try:
            result = await self._peer.request("session/request_permission", request, withdraw=True)
            answer = msgspec.convert(result, _Permission)
            reason = answer.extra("reason", str) or ""
        except (RpcError, Disconnected, msgspec.ValidationError):
            return None
        chosen = answer.outcome.option_id if answer.outcome.outcome == "selected" else None
        return ApprovalReply(next((key for key in options if key == chosen), "no"), reason)

    @property
    def editor(self) -> Editor | None:
        return self if self.can_read or self.can_write else None

    async def read(self, path: str) -> str:
        try:
            return msgspec.convert(await self._ask_editor("read", path), _FileContent).content
        except msgspec.ValidationError as error:
            raise ToolError(f"The editor gave no text for {path}.") from error

    async def write(self, path: str, text: str) -> None:
        await self._ask_editor("write", path, content=text)

    async def _ask_editor(self, verb: str, path: str, **more: str) -> object:
        params = {"sessionId": self._session_id, "path": self.alias.path(path), **more}
        try:
            return await self._peer.request(f"fs/{verb}_text_file", params)
        except (RpcError, Disconnected) as error:
            raise ToolError(f"The editor could not {verb} {path}: {error}") from error
