"""Opens models, and holds what all of a daemon's sessions share: connections, keys and prices."""

from collections.abc import Mapping
from functools import partial

from mmd.config.values import ModelChoice
from mmd.messages import Json
from mmd.models import discovery, quirks
from mmd.models.apis.anthropic import Anthropic
from mmd.models.apis.base import Api
from mmd.models.apis.chat import Chat
from mmd.models.apis.ollama import Ollama
from mmd.models.apis.responses import Responses
from mmd.models.base import Model
from mmd.models.client import ModelClient
from mmd.models.endpoint import Endpoints, written_url
from mmd.models.http import Http
from mmd.models.local.servers import LocalServers, as_served
from mmd.models.lookups import SharedLookups
from mmd.models.prices import PriceList
from mmd.models.servers import LocalServer, RemoteServer, Server
from mmd.processes import ProcessEnv, Scope

_APIS: dict[str, type[Api]] = {
    "chat": Chat,
    "responses": Responses,
    "anthropic": Anthropic,
    "ollama": Ollama,
}


def api_name(choice: ModelChoice, env: Mapping[str, str]) -> str:
    """Return which API a model is spoken to in."""
    if choice.provider == "local":
        return "chat"
    if choice.provider != "openai":
        return choice.provider
    is_openai = quirks.OPENAI_ADDRESS.search(written_url(choice, env))
    return choice.api or ("responses" if is_openai else "chat")


class Models:
    def __init__(self) -> None:
        self._http = Http()
        self._windows: SharedLookups[int | None] = SharedLookups()
        self._endpoints = Endpoints()
        self._keys: SharedLookups[str] = SharedLookups()
        self._key_commands = Scope()
        self._prices = PriceList()
        self._local = LocalServers()

    def open(self, choice: ModelChoice, process_env: ProcessEnv) -> Model:
        """Return a session's client. Nothing is checked or started until its first request."""
        env = process_env.env
        server: Server
        if choice.provider == "local":
            server = LocalServer(choice, env, self._local)
            choice = as_served(choice)
        else:
            server = RemoteServer(
                choice, process_env, self._endpoints, self._keys, self._key_commands
            )
        api = _APIS[api_name(choice, env)](choice)
        find_tariff = partial(self._prices.find, choice, env)
        return ModelClient(api, server, self._http, self._windows, find_tariff)

    async def discover(self, env: Mapping[str, str]) -> list[Json]:
        return await discovery.discover(self._http, env)

    async def find_problem(self, choice: ModelChoice, env: Mapping[str, str]) -> str | None:
        return await discovery.find_problem(self._http, choice, env)

    def local_models(self) -> list[str]:
        """Return the names of the local models that are loaded."""
        return self._local.loaded()

    async def close(self) -> None:
        self._key_commands.close()
        await self._local.close()
        await self._http.close()
