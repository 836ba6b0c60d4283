"""The `_mm/` methods behind `mmctl`."""

import asyncio
import os
import resource
import time
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from mmclient import contract
from mmd.agent.inspection import check, hook_tests, records, replay
from mmd.agent.inspection.bench import Bench
from mmd.agent.runtime import Runtime
from mmd.config.schema import json_schema
from mmd.config.values import Team
from mmd.errors import MmError, UsageError
from mmd.messages import Json
from mmd.processes import ProcessEnv
from mmd.rpc import removal
from mmd.rpc.connection import Connection
from mmd.rpc.methods import Method, OfSession, Params


class _Sessions(Params, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 20


class _Trace(Params, frozen=True):
    session_id: str | None = None


class _Prune(Params, frozen=True):
    older_than_seconds: Annotated[float, Meta(ge=0)]


class _OfFile(Params, frozen=True):
    file: str


class _Replay(_OfFile, frozen=True):
    since_seconds: float | None = None
    scripts: bool = False


class Management:
    def __init__(
        self, runtime: Runtime, connection: Connection, stopping: asyncio.Event, started: float
    ) -> None:
        self._runtime, self._connection = runtime, connection
        self._stopping, self._started = stopping, started

    @property
    def methods(self) -> dict[str, Method]:
        return {
            "_mm/status": (Params, self._status),
            "_mm/stop": (Params, self._stop),
            "_mm/sessions": (_Sessions, self._sessions),
            "_mm/trace": (_Trace, self._trace),
            "_mm/cancel": (OfSession, self._cancel),
            "_mm/prune": (_Prune, self._prune),
            "_mm/check": (_OfFile, self._check),
            "_mm/schema": (Params, self._schema),
            "_mm/discover": (Params, self._discover),
            "_mm/hook_test": (_OfFile, self._hook_test),
            "_mm/hook_replay": (_Replay, self._hook_replay),
        }

    async def _status(self, request: Params) -> Json:
        runtime = self._runtime
        resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
        return {
            "pid": os.getpid(),
            "version": contract.VERSION,
            "socket": contract.socket_path(),
            "uptimeSeconds": round(time.monotonic() - self._started, 1),
            "memoryBytes": resident_pages * resource.getpagesize(),
            "sessions": [
                {
                    "sessionId": session.id,
                    "agent": session.agent.name,
                    "cwd": session.place.cwd,
                    "busy": session.busy,
                }
                for session in runtime.sessions.values()
            ],
            "warm": {
                "agentFiles": runtime.loader.files(),
                "modules": runtime.wasm.modules(),
                "wasmWorkers": runtime.wasm.workers(),
                "mcpServers": runtime.mcp.servers(),
                "callees": runtime.peers.commands(),
                "localModels": runtime.models.local_models(),
            },
        }

    async def _stop(self, request: Params) -> None:
        self._stopping.set()

    async def _sessions(self, request: _Sessions) -> Json:
        return {"sessions": await records.list_sessions(self._runtime, request.limit)}

    async def _trace(self, request: _Trace) -> Json:
        return await records.trace(self._runtime, request.session_id)

    async def _cancel(self, request: OfSession) -> None:
        """A callee's id stands for its whole tree."""
        session = self._runtime.sessions.get(request.session_id)
        seat = session and self._runtime.seats.get(session.journal.tree)
        if not (seat and seat.busy):
            raise MmError(f"session {request.session_id} is not running")
        await seat.interrupt()

    async def _prune(self, request: _Prune) -> Json:
        return {"removed": await removal.prune(self._runtime, request.older_than_seconds)}

    async def _schema(self, request: Params) -> Json:
        return json_schema()

    async def _discover(self, request: Params) -> Json:
        return {"models": await self._runtime.models.discover(self._connection.settings.env)}

    async def _team(self, request: _OfFile) -> Team:
        if not os.path.isabs(request.file):
            raise UsageError(f"the agent file must be an absolute path: {request.file}")
        return await self._runtime.loader.load(request.file)

    def _bench(self) -> Bench:
        settings, emit = self._connection.settings, self._connection.presenter().emit
        place = ProcessEnv(self._connection.hello.cwd, settings.env, settings.umask)
        return Bench(self._runtime, place, emit)

    async def _check(self, request: _OfFile) -> Json:
        agents = await check.survey(self._bench(), await self._team(request))
        return {"ok": not any(agent["error"] for agent in agents), "agents": agents}

    async def _hook_test(self, request: _OfFile) -> Json:
        return {"cases": await hook_tests.run_tests(self._bench(), (await self._team(request)).top)}

    async def _hook_replay(self, request: _Replay) -> Json:
        peer, agent = self._connection.peer, (await self._team(request)).top

        async def report(difference: Json) -> None:
            peer.notify("_mm/difference", difference)
            await peer.drain()

        since = 0 if request.since_seconds is None else time.time() - request.since_seconds
        return await replay.replay(self._bench(), agent, since, request.scripts, report)
