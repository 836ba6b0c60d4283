"""The `_mm/` methods behind `mmctl`."""

import asyncio
import os
import time
from functools import partial
from typing import Annotated

from msgspec import Meta, to_builtins

from mmclient import contract, platform
from mmd.config.model_choice import parse_model
from mmd.config.schema import json_schema
from mmd.config.values import Team
from mmd.errors import UsageError
from mmd.host import undoing
from mmd.host.manager import SessionManager
from mmd.inspect import check, hook_tests, records, replay
from mmd.inspect.harness import HookHarness
from mmd.messages import Json
from mmd.rpc.connection import Connection
from mmd.rpc.methods import Method, OfSession, Params
from mmd.undo.service import Action


class _Sessions(Params, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 20


class _OfSessionOrLatest(Params, frozen=True):
    session_id: str | None = None


class _OfSessionOrProject(_OfSessionOrLatest, frozen=True):
    cwd: str | None = None


class _Prune(Params, frozen=True):
    older_than_seconds: Annotated[float, Meta(ge=0)]


class _Discover(Params, frozen=True):
    model: str | None = None


class _OfFile(Params, frozen=True):
    file: str


class _Replay(_OfFile, frozen=True):
    since_seconds: float | None = None
    scripts: bool = False


class Management:
    def __init__(
        self,
        manager: SessionManager,
        connection: Connection,
        stopping: asyncio.Event,
        started: float,
    ) -> None:
        self._manager = manager
        self._services = manager.services
        self._connection = connection
        self._stopping = stopping
        self._started = started

    @property
    def methods(self) -> dict[str, Method]:
        return {
            "_mm/status": (Params, self._status),
            "_mm/stop": (Params, self._stop),
            "_mm/sessions": (_Sessions, self._sessions),
            "_mm/trace": (_OfSessionOrLatest, self._trace),
            "_mm/show": (_OfSessionOrLatest, self._show),
            "_mm/diff": (_OfSessionOrProject, partial(self._undo, "diff")),
            "_mm/undo": (_OfSessionOrProject, partial(self._undo, "undo")),
            "_mm/redo": (_OfSessionOrProject, partial(self._undo, "redo")),
            "_mm/cancel": (OfSession, self._cancel),
            "_mm/prune": (_Prune, self._prune),
            "_mm/check": (_OfFile, self._check),
            "_mm/schema": (Params, self._schema),
            "_mm/discover": (_Discover, self._discover),
            "_mm/hook_test": (_OfFile, self._hook_test),
            "_mm/hook_replay": (_Replay, self._hook_replay),
        }

    async def _status(self, request: Params) -> Json:
        services = self._services
        return {
            "pid": os.getpid(),
            "version": contract.VERSION,
            "socket": contract.socket_path(),
            "uptimeSeconds": round(time.monotonic() - self._started, 1),
            "memoryBytes": platform.resident_bytes(),
            "sessions": [
                {
                    "sessionId": session.id,
                    "agent": session.agent.name,
                    "cwd": session.process_env.cwd,
                    "busy": session.busy,
                }
                for session in self._manager.open_sessions.values()
            ],
            "warm": {
                "agentFiles": services.loader.files(),
                "modules": services.hooks.wasm.modules(),
                "wasmWorkers": services.hooks.wasm.workers(),
                "mcpServers": services.mcp.servers(),
                "callees": services.peers.commands(),
                "localModels": services.models.local_models(),
            },
        }

    async def _stop(self, request: Params) -> None:
        self._stopping.set()

    async def _sessions(self, request: _Sessions) -> Json:
        archive, open_sessions = self._services.archive, self._manager.open_sessions
        rows = await records.list_sessions(archive, open_sessions, request.limit)
        for row in rows:
            runner = self._manager.runners.get(row["sessionId"])
            row["detached"] = bool(runner and runner.detached)
            row["waiting"] = bool(runner and runner.channel.waiting)
        return {"sessions": rows}

    async def _trace(self, request: _OfSessionOrLatest) -> Json:
        archive, open_sessions = self._services.archive, self._manager.open_sessions
        return await records.trace(archive, open_sessions, request.session_id)

    async def _show(self, request: _OfSessionOrLatest) -> Json:
        archive, open_sessions = self._services.archive, self._manager.open_sessions
        return await records.conversation(archive, open_sessions, request.session_id)

    async def _undo(self, action: Action, request: _OfSessionOrProject) -> Json:
        cwd = request.cwd or self._connection.hello.cwd
        if not os.path.isabs(cwd) or "\0" in cwd:
            raise UsageError("`cwd` must be an absolute path")
        session_id, report = await undoing.perform(self._manager, action, request.session_id, cwd)
        return {"sessionId": session_id, **to_builtins(report)}

    async def _cancel(self, request: OfSession) -> None:
        await self._manager.cancel(request.session_id)

    async def _prune(self, request: _Prune) -> Json:
        return {"removed": await self._manager.prune(request.older_than_seconds)}

    async def _schema(self, request: Params) -> Json:
        return json_schema()

    async def _discover(self, request: _Discover) -> Json:
        models = self._services.models
        env = self._connection.settings.env
        found: Json = {"models": await models.discover(env)}
        if request.model:
            choice = parse_model(request.model, self._connection.hello.cwd)
            found["problem"] = await models.find_problem(choice, env)
        return found

    async def _team(self, request: _OfFile) -> Team:
        if not os.path.isabs(request.file):
            raise UsageError(f"the agent file must be an absolute path: {request.file}")
        return await self._services.loader.load(request.file)

    def _harness(self) -> HookHarness:
        connection = self._connection
        env = connection.settings.process_env(connection.hello.cwd)
        return HookHarness(self._services, env, connection.presenter().emit)

    async def _check(self, request: _OfFile) -> Json:
        agents = await check.survey(self._harness(), await self._team(request))
        return {"ok": not any(agent["error"] for agent in agents), "agents": agents}

    async def _hook_test(self, request: _OfFile) -> Json:
        return {
            "cases": await hook_tests.run_tests(self._harness(), (await self._team(request)).top)
        }

    async def _hook_replay(self, request: _Replay) -> Json:
        peer, agent = self._connection.peer, (await self._team(request)).top

        async def report(difference: Json) -> None:
            peer.notify("_mm/difference", difference)
            await peer.drain()

        since = 0 if request.since_seconds is None else time.time() - request.since_seconds
        return await replay.replay(self._harness(), agent, since, request.scripts, report)
