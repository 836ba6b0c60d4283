"""How a session reaches its model's server: one that mm runs, or one that someone else does."""

import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

from msgspec.structs import replace

from mmclient import contract
from mmd.config.values import ModelChoice
from mmd.errors import MmError
from mmd.events import Emit
from mmd.models.endpoint import Endpoint, Endpoints
from mmd.models.key_command import run_key_command
from mmd.models.local.servers import LocalServers
from mmd.models.lookups import SharedLookups
from mmd.processes import ProcessEnv, Scope

_FLEETING_VARIABLES = (contract.TOKEN_VARIABLE, "_", "PWD", "OLDPWD")
"""These differ between two runs from one shell, which should share a key."""


class Server(ABC):
    @abstractmethod
    def use(self, emit: Emit) -> AbstractAsyncContextManager[Endpoint]:
        """Have the server ready for the time of one request."""

    def forget_key(self) -> bool:
        """Drop a key that the server rejected, and return whether a new one can be had."""
        return False

    def public_endpoint(self) -> Endpoint | None:
        """Return an endpoint to connect to ahead of a request, if that can help."""
        return None


class LocalServer(Server):
    def __init__(self, choice: ModelChoice, env: Mapping[str, str], servers: LocalServers) -> None:
        self._choice = choice
        self._env = env
        self._servers = servers

    def use(self, emit: Emit) -> AbstractAsyncContextManager[Endpoint]:
        return self._servers.use(self._choice, self._env, emit)


class RemoteServer(Server):
    def __init__(
        self,
        choice: ModelChoice,
        process_env: ProcessEnv,
        endpoints: Endpoints,
        keys: SharedLookups[str],
        scope: Scope,
    ) -> None:
        self._choice = choice
        self._process_env = process_env
        self._endpoints = endpoints
        self._keys = keys
        self._scope = scope
        self._endpoint: Endpoint | None = None
        self._key = ""

    @asynccontextmanager
    async def use(self, emit: Emit) -> AsyncIterator[Endpoint]:
        if self._endpoint is None:
            if command := self._choice.api_key_command:
                self._key = await self._keys.get(self._key_id(), lambda: self._run(command, emit))
            self._endpoint = self._endpoints.get(self._choice, self._process_env.env, self._key)
        yield self._endpoint

    def forget_key(self) -> bool:
        if not self._choice.api_key_command:
            return False
        self._keys.discard(self._key_id(), self._key)
        self._endpoint = None
        return True

    def public_endpoint(self) -> Endpoint | None:
        with suppress(MmError):  # the request itself will report it
            return self._endpoint or self._endpoints.get(self._choice, self._process_env.env)
        return None

    async def _run(self, command: str, emit: Emit) -> str:
        """Run the command beside its agent file, so that the project can't supply a script."""
        assert self._choice.origin
        folder = os.path.dirname(self._choice.origin.file)
        process_env = replace(self._process_env, cwd=folder).with_env({"MM_CONFIG_DIR": folder})
        return await run_key_command(command, process_env, self._scope, emit)

    def _key_id(self) -> Hashable:
        """Return all that decides what `apiKeyCommand` prints. Sessions that agree share a key."""
        variables = self._process_env.env.items()
        env = frozenset(pair for pair in variables if pair[0] not in _FLEETING_VARIABLES)
        return self._choice.api_key_command, self._choice.origin, env
