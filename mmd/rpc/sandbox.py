"""The methods behind `mmctl sandbox`, and the user's yes to running without one."""

import asyncio
import os
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mmd.errors import ProcessError, UsageError
from mmd.events import Notice
from mmd.host.sandboxing import open_for_user
from mmd.messages import Json
from mmd.processes import ProcessEnv
from mmd.rpc.connection import Connection
from mmd.rpc.methods import Method, Params
from mmd.sandbox import Sandbox, record_consent
from mmd.session.services import Services

_READ_BYTES = 1 << 16


class _Run(Params, frozen=True):
    command: list[str]


class SandboxMethods:
    def __init__(self, services: Services, connection: Connection) -> None:
        self._services = services
        self._connection = connection

    @property
    def methods(self) -> dict[str, Method]:
        return {
            "_mm/sandbox": (Params, self._describe),
            "_mm/sandbox_run": (_Run, self._run),
            "_mm/run_unconfined": (Params, self._run_unconfined),
        }

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[tuple[Sandbox, ProcessEnv]]:
        connection = self._connection
        emit = connection.presenter().emit
        sandbox, env = await open_for_user(
            self._services, connection.settings, connection.hello.cwd, lambda t: emit(Notice(t))
        )
        try:
            yield sandbox, env
        except ProcessError as error:
            raise ProcessError(f"the command {error}") from error
        finally:
            sandbox.close()

    async def _describe(self, request: Params) -> Json:
        async with self._opened() as (sandbox, _):
            bounds = dict(await sandbox.describe_fully())
            return {"confined": sandbox.confined, "missing": sandbox.is_missing, "bounds": bounds}

    async def _run(self, request: _Run) -> Json:
        if not request.command or any("\0" in word for word in request.command):
            raise UsageError("write a command after --")
        reading, writing = os.pipe()
        forwarding = asyncio.create_task(self._forward(reading))
        try:
            async with self._opened() as (sandbox, env):
                if sandbox.is_missing or sandbox.reach_of(False) == "outside":
                    raise UsageError(f"the command was not run; sandbox: {sandbox.summary()}")
                async with sandbox.question(warm=False):
                    line = shlex.join(request.command)
                    status = await sandbox.run(line, env, self._send_stderr, stdout=writing)
        except BaseException:
            forwarding.cancel()
            raise
        finally:
            os.close(writing)
        await forwarding
        return {"status": status}

    async def _forward(self, descriptor: int) -> None:
        """Send the command's output only as fast as the client takes it."""
        reader = asyncio.StreamReader(_READ_BYTES)
        with open(descriptor, "rb", buffering=0) as pipe:
            transport, _ = await asyncio.get_running_loop().connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(reader), pipe
            )
            try:
                while chunk := await reader.read(_READ_BYTES):
                    self._connection.peer.notify("_mm/output", {"stream": 1, "data": chunk})
                    await self._connection.peer.drain()
            finally:
                transport.close()

    def _send_stderr(self, chunk: bytes) -> None:
        self._connection.peer.notify("_mm/output", {"stream": 2, "data": chunk})

    async def _run_unconfined(self, request: Params) -> None:
        record_consent()
