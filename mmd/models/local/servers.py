"""The children that serve local models: started on demand, and stopped when idle."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from mmclient import contract, platform
from mmd.config.values import ModelChoice, Price
from mmd.errors import ModelError
from mmd.events import Emit
from mmd.models.endpoint import STALL_SECONDS, STALL_VARIABLE, Endpoint, seconds_from
from mmd.models.local import embedded
from mmd.processes import Child, ProcessEnv, Scope, Tail, describe_exit, python_command

WINDOW = 8192
IDLE_SECONDS = 600.0
IDLE_VARIABLE = "MM_LOCAL_IDLE_SECONDS"
LOAD_SECONDS = 300
MAX_LOADED = 3
_SHORT_SPINS = {"GOMP_SPINCOUNT": "1000"}
"""By default, threads spin so long for each other that one busy core all but stops the model."""


def as_served(choice: ModelChoice) -> ModelChoice:
    """Add a local model's defaults to a choice, and the name that its server knows it by."""
    return ModelChoice(
        "local",
        Path(choice.name).stem or embedded.NAME,
        context_window=choice.context_window or WINDOW,
        params={"temperature": 0, **choice.params},
        retries=choice.retries,
        price=choice.price or Price(input=0, output=0),
    )


class _Server:
    def __init__(self, name: str) -> None:
        self.name = name
        self.socket = ""
        self.users = 0
        self.idle_timer: asyncio.TimerHandle | None = None
        self.child: Child | None = None
        self._cleanup = ExitStack()

    async def start(self, scope: Scope, path: str, window: int | None) -> None:
        folder = os.path.join(contract.cache_dir(), "sockets")
        socket = f"{os.urandom(8).hex()}.sock"
        os.makedirs(folder, 0o700, exist_ok=True)
        # Both ends reach the socket from its folder, whose own path may be too long for an address.
        descriptor = os.open(folder, platform.O_PATH | os.O_DIRECTORY)
        self._cleanup.callback(os.close, descriptor)
        self._cleanup.callback(Path(folder, socket).unlink, missing_ok=True)
        self.socket = f"{platform.descriptor_path(descriptor)}/{socket}"
        command = python_command("mmd.models.local.serve", path, self.name, socket, str(window))
        process_env = ProcessEnv(folder, contract.minimal_environment() | _SHORT_SPINS, 0o077)
        log = Tail()
        self.child, output, unused = await scope.converse(
            command, process_env, stderr=log, line_limit=4096
        )
        self._cleanup.callback(self.child.kill)
        self._cleanup.callback(unused.close)
        async with asyncio.timeout(LOAD_SECONDS):
            if not await output.readline():
                status = await self.child.wait()
                raise ModelError(
                    f"could not load {path}: {_cause(str(log)) or describe_exit(status)}"
                )

    @property
    def alive(self) -> bool:
        return bool(self.child and self.child.alive)

    def cancel_idle_timer(self) -> None:
        if self.idle_timer:
            self.idle_timer.cancel()

    def stop(self) -> None:
        self.cancel_idle_timer()
        self.child = None
        self._cleanup.close()


def _cause(log: str) -> str:
    """Return llama.cpp's first error. The later ones only say that it gave up."""
    lines = log.splitlines()
    return next((line.partition(" E ")[2] for line in lines if " E " in line), "".join(lines[-1:]))


class LocalServers:
    def __init__(self) -> None:
        self._scope = Scope()
        self._embedded = embedded.Embedded(self._scope)
        self._servers: dict[object, _Server] = {}
        self._loading = asyncio.Lock()

    @asynccontextmanager
    async def use(
        self, choice: ModelChoice, env: Mapping[str, str], emit: Emit
    ) -> AsyncIterator[Endpoint]:
        """Start the model's server if need be, and keep it running for one request."""
        idle_seconds = seconds_from(env, IDLE_VARIABLE, IDLE_SECONDS)
        stall_seconds = seconds_from(env, STALL_VARIABLE, STALL_SECONDS)
        path = choice.name or await self._embedded.path(env, emit)
        try:
            server = await self._server(path, as_served(choice))
        except OSError as error:
            cause = error.strerror or f"not ready after {LOAD_SECONDS} s"
            raise ModelError(f"could not load {path}: {cause}") from None
        server.users += 1
        server.cancel_idle_timer()
        try:
            title = f"the local model {server.name}"
            yield Endpoint("http://localhost/v1", title, stall_seconds, socket=server.socket)
        finally:
            server.users -= 1
            if not server.users:
                server.idle_timer = asyncio.get_running_loop().call_later(idle_seconds, server.stop)

    def loaded(self) -> list[str]:
        return [server.name for server in self._servers.values() if server.alive]

    async def close(self) -> None:
        for server in self._servers.values():
            server.stop()
        self._scope.close()

    async def _server(self, path: str, served: ModelChoice) -> _Server:
        key = (path, os.stat(path).st_mtime_ns, served.context_window)
        if (loaded := self._servers.get(key)) and loaded.alive:
            return loaded
        async with self._loading:
            self._forget_dead()
            if key not in self._servers:
                self._make_room()
                server = _Server(served.name)
                with ExitStack() as unless_ready:
                    unless_ready.callback(server.stop)
                    await server.start(self._scope, path, served.context_window)
                    unless_ready.pop_all()
                self._servers[key] = server
            return self._servers[key]

    def _forget_dead(self) -> None:
        for key in [key for key, server in self._servers.items() if not server.alive]:
            self._servers.pop(key).stop()

    def _make_room(self) -> None:
        if len(self._servers) >= MAX_LOADED:
            idle = next((key for key, server in self._servers.items() if not server.users), None)
            if idle is None:
                raise ModelError(
                    f"{MAX_LOADED} local models are at work, and mm loads no more at once"
                )
            self._servers.pop(idle).stop()
