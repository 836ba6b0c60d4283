"""The agent's `Client`, over ACP: one session's updates, approvals and editor files."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Self

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from mmclient.text import hook_list
from mmd.agent.client import Approval, Decision
from mmd.agent.report import HookRecord
from mmd.agent.session import Session
from mmd.config.values import Agent
from mmd.errors import ToolError
from mmd.events import Activity, CallEnded, Event, Notice, Progress
from mmd.jsonrpc import Disconnected, Peer, RpcError
from mmd.messages import Entry, Json
from mmd.rpc import updates
from mmd.rpc.alias import FolderAlias
from mmd.rpc.methods import Params
from mmd.rpc.params import FileCapabilities, Hello
from mmd.tools.base import Editor


class _Outcome(Struct, frozen=True, rename="camel"):
    outcome: str
    option_id: str | None = None


class _Permission(Params, frozen=True):
    outcome: _Outcome


class _FileContent(Struct, frozen=True):
    content: str


class Presenter:
    def __init__(self, peer: Peer, hello: Hello, files: FileCapabilities, is_mm: bool) -> None:
        """`is_mm` is whether the client is an mm that has this one as a callee."""
        self._peer, self._hello = peer, hello
        self._reads_meta = hello.events or is_mm
        self.can_read, self.can_write = files.read_text_file, files.write_text_file
        self._session_id: str | None = None
        self._early: list[Event] = []
        self.alias = FolderAlias()

    def for_session(self, session_id: str) -> Self:
        self._session_id = session_id
        return self

    def attach(self, session: Session) -> None:
        """Send what had to wait until the client knew its session's id."""
        self._session_id = session.id
        early, self._early = self._early, []
        for event in early:
            self.emit(event)
        self.advertise(session.agent)

    def held_notices(self) -> list[str]:
        """What a session that failed to open had to say."""
        return [event.text for event in self._early if isinstance(event, Notice)]

    def spell_out(self, text: str) -> None:
        """Put in the thread what mm's own clients take from `_meta`."""
        if not self._reads_meta:
            self.emit(Notice(text))

    def list_hooks(self, runs: Sequence[HookRecord]) -> None:
        if lines := hook_list(map(asdict, runs)):
            self.spell_out("\n".join(f"- {line}" for line in lines))

    def advertise(self, agent: Agent) -> None:
        if self._hello.stream:
            self._update(updates.commands_of(agent))

    async def replay(self, session_id: str, entries: Iterable[Entry]) -> None:
        self._session_id = session_id
        for update in updates.of_history(entries):
            self._update(update)
            await self._peer.drain()
            await asyncio.sleep(0)

    def emit(self, event: Event) -> None:
        hello = self._hello
        if isinstance(event, CallEnded) and event.refused and not hello.events:
            event = msgspec.structs.replace(event, output="")
        is_ours = isinstance(event, Notice | Progress | Activity)
        if hello.events and is_ours:
            if hello.stream or not isinstance(event, Activity):
                self._peer.notify("_mm/event", event)
        elif hello.stream and self._session_id:
            self._update(updates.of_event(event))
        elif hello.stream:
            self._early.append(event)

    def _update(self, update: Json | None) -> None:
        if update:
            update = self.alias.applied(update)
            self._peer.notify("session/update", {"sessionId": self._session_id, "update": update})

    async def approve(self, approval: Approval) -> Decision | None:
        if self._session_id is None:  # a sessionStart hook's `mm` is asking
            return None
        options = [("once", "Allow once", "allow_once"), ("no", "Decline", "reject_once")]
        if approval.covers:
            options.insert(
                1, ("session", f"Allow {approval.covers} for this session", "allow_always")
            )
        extras = {
            "chain": approval.chain,
            "tool": approval.tool,
            "title": approval.view.title,
            "reason": approval.demand,
        }
        call = updates.tool_call(approval.call_id, approval.chain, approval.view)
        request = {
            "sessionId": self._session_id,
            "toolCall": self.alias.applied(call),
            "options": [
                {"optionId": key, "name": name, "kind": kind} for key, name, kind in options
            ],
            "_meta": {"mm": extras},
        }
        if approval.demand:
            self.spell_out(f"a hook asks for your approval: {approval.demand}")
        try:
            result = await self._peer.request("session/request_permission", request, withdraw=True)
            answer = msgspec.convert(result, _Permission)
            reason = answer.extra("reason", str) or ""
        except (RpcError, Disconnected, msgspec.ValidationError):
            return None
        choice = answer.outcome.option_id if answer.outcome.outcome == "selected" else None
        return Decision(choice in ("once", "session"), choice == "session", reason)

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
