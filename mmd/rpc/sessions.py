"""The methods by which one client opens sessions, starts their turns and waits for them."""

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import Any

from msgspec.structs import replace

from mmclient import contract
from mmd.config.values import Limits
from mmd.errors import MmError, UnknownSession, UsageError
from mmd.host import commands, last_turn, shell
from mmd.host.manager import SessionManager
from mmd.host.opening import OpenRequest, real_folder
from mmd.host.runner import SessionRunner
from mmd.host.turn import Result, Turn
from mmd.messages import Json, join
from mmd.rpc import listing, model_option, params, replies
from mmd.rpc.alias import FolderAlias
from mmd.rpc.connection import Connection
from mmd.rpc.content import read_prompt
from mmd.rpc.methods import Method, OfSession, failure
from mmd.rpc.presenter import Presenter

MAX_SESSIONS = 1024


class _Attachment:
    """A session as one connection has it open."""

    def __init__(self, runner: SessionRunner, presenter: Presenter) -> None:
        self.runner = runner
        self.presenter = presenter
        self.detached: asyncio.Future[None] = asyncio.get_running_loop().create_future()


class SessionMethods:
    def __init__(self, manager: SessionManager, connection: Connection) -> None:
        self._manager = manager
        self._connection = connection
        self._open: dict[str, _Attachment] = {}
        self._discovery: asyncio.Task[list[Json]] | None = None

    @property
    def methods(self) -> dict[str, Method]:
        return {
            "session/new": (params.NewSession, self._new),
            "session/resume": (params.StoredSession, partial(self._resume, replay=False)),
            "session/load": (params.StoredSession, partial(self._resume, replay=True)),
            "session/list": (params.ListSessions, self._list),
            "session/prompt": (params.Prompt, self._prompt),
            "session/set_config_option": (params.SetOption, self._set_option),
            "session/cancel": (OfSession, self._cancel),
            "session/close": (OfSession, self._close),
            "session/delete": (OfSession, self._delete),
            "_mm/ask": (params.Ask, self._ask),
            "_mm/shell": (params.Shell, self._shell),
            "_mm/steer": (params.Steer, self._steer),
            "_mm/typing": (OfSession, self._typing),
            "_mm/detach": (OfSession, self._detach),
            "_mm/attach": (params.Attach, self._attach),
            "_mm/wait": (OfSession, self._wait),
            "_mm/latest": (params.InFolder, self._latest),
        }

    def close_all(self) -> Awaitable[object]:
        """Cancel the turns of the sessions that are open here, and close them."""
        return asyncio.gather(*(self._manager.close(each.runner) for each in self._open.values()))

    def _find(self, session_id: str) -> _Attachment:
        if session_id not in self._open:
            raise UnknownSession(f"session {session_id} is not open on this connection")
        return self._open[session_id]

    # Opening and closing.

    async def _open_session(self, request: params.NewSession, stored_id: str | None) -> _Attachment:
        if len(self._open) >= MAX_SESSIONS:
            raise MmError(f"a connection can have {MAX_SESSIONS} open sessions; close some")
        presenter = self._connection.presenter()
        opening = await self._open_request(request, stored_id)
        try:
            runner = await self._manager.open(opening, presenter)
        except MmError as error:  # there will be no thread to show the notices in
            error.args = (join(str(error), *presenter.held_notices()),)
            raise
        presenter.alias = FolderAlias(runner.session.process_env.cwd, request.cwd)
        attachment = self._open[runner.session.id] = _Attachment(runner, presenter)
        return attachment

    async def _open_request(self, request: params.NewSession, stored_id: str | None) -> OpenRequest:
        settings = self._connection.settings
        if request.extra("save", bool) is False:
            settings = replace(settings, save=False)
        servers = [server.value() for server in request.mcp_servers]
        depth = request.extra("depth", int) or 0
        return OpenRequest(settings, request.cwd, stored_id, servers, depth)

    def _opened(self, attachment: _Attachment) -> Json:
        session = attachment.runner.session
        # The response goes out before this callback runs: a client must know a session's id first.
        asyncio.get_running_loop().call_soon(attachment.presenter.announce, session)
        if self._connection.is_editor and self._discovery is None:
            discover = self._manager.services.models.discover(self._connection.settings.env)
            self._discovery = asyncio.create_task(discover)
            self._discovery.add_done_callback(lambda _: self._offer_discovered_models())
        return {"_meta": {"mm": replies.describe(session)}} | self._options(attachment)

    def _options(self, attachment: _Attachment) -> Json:
        discovery = self._discovery
        found = discovery.result() if discovery and discovery.done() else []
        names = (each["model"] for each in found)
        return model_option.config_options(attachment.runner.session, names)

    def _offer_discovered_models(self) -> None:
        if self._discovery and not self._discovery.cancelled():
            for attachment in self._open.values():
                attachment.presenter.update_options(self._options(attachment))

    async def _set_option(self, request: params.SetOption) -> Json:
        attachment = self._find(request.session_id)
        if request.config_id != model_option.OPTION_ID or attachment.runner.nested:
            raise UsageError(f"this session has no option {request.config_id!r}")
        attachment.runner.require_idle()
        commands.switch_model(attachment.runner.session, request.value)
        return self._options(attachment)

    async def _new(self, request: params.NewSession) -> Json:
        attachment = await self._open_session(request, None)
        return {"sessionId": attachment.runner.session.id, **self._opened(attachment)}

    async def _resume(self, request: params.StoredSession, replay: bool) -> Json:
        session_id = request.session_id
        attachment = self._open.get(session_id) or await self._open_session(request, session_id)
        if replay:
            attachment.runner.require_idle()  # it would show the running calls as interrupted
            entries = await self._manager.services.archive.entries(attachment.runner.session.record)
            await attachment.presenter.replay(session_id, entries)
        return self._opened(attachment)

    async def _list(self, request: params.ListSessions) -> Json:
        archive, agent = self._manager.services.archive, self._connection.hello.agent
        return await listing.page(archive, request.cwd, agent, request.cursor)

    async def _latest(self, request: params.InFolder) -> Json:
        archive, agent = self._manager.services.archive, self._connection.hello.agent
        return await listing.latest(archive, request.cwd, agent)

    async def _close(self, request: OfSession) -> None:
        runner = self._find(request.session_id).runner
        del self._open[request.session_id]
        await asyncio.shield(self._manager.close(runner))

    async def _delete(self, request: OfSession) -> Json:
        """ACP has this succeed for a session that does not exist."""
        if request.session_id in self._open:
            await self._close(request)
        return {"_meta": {"mm": {"removed": await self._manager.remove(request.session_id)}}}

    # Turns.

    async def _prompt(self, request: params.Prompt) -> Json:
        attachment = self._find(request.session_id)
        runner, presenter = attachment.runner, attachment.presenter
        literal = bool(request.extra("literal", bool))
        read = partial(
            read_prompt, request.prompt, presenter, runner.session.rules, literal=literal
        )
        if detach := request.extra("detach", bool):
            _require_detachable(runner)
        stream = request.extra("stream", bool)
        turn = runner.prompt(read, request.extra("limits", Limits))
        presenter.streams = self._connection.hello.stream if stream is None else stream
        if (export := runner.session.tracer.export) and not runner.nested:
            export.continue_trace(request.meta or {})
        if detach:
            await self._detach(request)
        return await self._respond(attachment, turn)

    async def _shell(self, request: params.Shell) -> Json:
        attachment = self._find(request.session_id)
        if attachment.runner.nested:
            raise UsageError("an mm inside a tree cannot run commands as the user")
        turn = attachment.runner.run(partial(shell.run_as_user, command=request.command))
        return await self._respond(attachment, turn)

    async def _ask(self, request: params.Ask) -> Json:
        runner = self._find(request.session_id).runner
        result = await asyncio.shield(runner.ask(request.agent, request.prompt).task)
        summary = replies.summarise(runner, result)
        if result.status not in (contract.ANSWERED, contract.UNAPPROVED):
            raise failure(summary["error"], summary)
        return summary

    async def _steer(self, request: params.Steer) -> Json:
        return {"accepted": self._find(request.session_id).runner.steer(request.text)}

    async def _typing(self, request: OfSession) -> None:
        self._find(request.session_id).runner.session.model.connect_ahead()

    async def _cancel(self, request: OfSession) -> None:
        self._find(request.session_id).runner.cancel()

    async def _respond(self, attachment: _Attachment, turn: Turn) -> Json:
        """Wait until the turn ends or the client detaches, and answer as ACP's prompt does."""
        session = attachment.runner.session
        agent, model = session.agent, session.model_choice
        skills = session.skills
        awaited: list[asyncio.Future[Any]] = [turn.task, attachment.detached]
        await asyncio.wait(awaited, return_when=asyncio.FIRST_COMPLETED)
        if attachment.detached.done():
            left = {"detached": True, "sessionId": session.id}
            return {"stopReason": "end_turn", "_meta": {"mm": left}}
        if session.agent is not agent or session.skills != skills:  # it was reloaded
            attachment.presenter.advertise(session)
        if session.model_choice != model and self._connection.is_editor:
            attachment.presenter.update_options(self._options(attachment))
        return _response(attachment, turn.task.result())

    # Detaching.

    async def _detach(self, request: OfSession) -> None:
        attachment = self._find(request.session_id)
        _require_detachable(attachment.runner)
        del self._open[request.session_id]
        self._manager.detach(attachment.runner)
        attachment.detached.set_result(None)

    async def _attach(self, request: params.Attach) -> Json:
        """Open a detached session. One that has been closed meanwhile is resumed."""
        if runner := self._manager.take_detached(request.session_id, real_folder(request.cwd)):
            attachment = _Attachment(runner, self._connection.presenter())
            self._open[runner.session.id] = attachment
        else:
            session_id = request.session_id or (await self._latest(request))["sessionId"]
            attachment = await self._open_session(request, session_id)
        session = attachment.runner.session
        question = await last_turn.question(session)
        opened = self._opened(attachment)
        opened["_meta"]["mm"]["question"] = question
        return {"sessionId": session.id, **opened}

    async def _wait(self, request: OfSession) -> Json:
        attachment = self._find(request.session_id)
        runner, presenter = attachment.runner, attachment.presenter
        presenter.for_session(request.session_id)
        turn = runner.turn
        if runner.channel.subscriber is None:
            await runner.channel.attach(presenter)
        if turn:
            return await self._respond(attachment, turn)
        entries = await last_turn.entries(runner.session)
        await presenter.replay(request.session_id, last_turn.after_question(entries))
        return _response(attachment, last_turn.result(entries))


def _require_detachable(runner: SessionRunner) -> None:
    if runner.nested:
        raise UsageError("an mm inside a tree cannot detach: it ends with its command")


def _response(attachment: _Attachment, result: Result) -> Json:
    summary = replies.summarise(attachment.runner, result)
    if result.answer.error and result.stop_reason not in (None, "cancelled"):
        attachment.presenter.spell_out(result.answer.error)
    attachment.presenter.list_hooks(summary["hooks"])
    if result.stop_reason is None:
        raise failure(summary["error"], summary)
    return {"stopReason": result.stop_reason, "_meta": {"mm": summary}}
