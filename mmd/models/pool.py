"""The way in: every model of a daemon, and what they share."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from functools import partial

from mmd.config.values import ModelChoice
from mmd.errors import MmError
from mmd.events import Emit
from mmd.messages import Json
from mmd.models import ollama
from mmd.models.anthropic import Anthropic
from mmd.models.api import Api
from mmd.models.base import Model
from mmd.models.endpoint import PROVIDERS, Endpoint, locate
from mmd.models.http import Http
from mmd.models.line import Line
from mmd.models.local.servers import LocalServers, as_served
from mmd.models.openai import OpenAi
from mmd.models.windows import Windows

_APIS: dict[str, type[Api]] = {"openai": OpenAi, "anthropic": Anthropic, "ollama": ollama.Ollama}
_SUGGESTED = (ModelChoice("anthropic", "claude-sonnet-5-6"), ModelChoice("openai", "gpt-5.5"))


class _Remote:
    """A server that someone else runs, located at the first request."""

    def __init__(self, choice: ModelChoice, env: Mapping[str, str]) -> None:
        self._choice, self._env = choice, env
        self._endpoint: Endpoint | None = None

    def __call__(self, emit: Emit) -> nullcontext[Endpoint]:
        self._endpoint = self._endpoint or locate(self._choice, self._env)
        return nullcontext(self._endpoint)


class Models:
    def __init__(self) -> None:
        self._http = Http()
        self._windows = Windows()
        self._local = LocalServers()

    def open(self, choice: ModelChoice, env: Mapping[str, str]) -> Model:
        """Nothing is checked or started until the first request."""
        if choice.provider == "local":
            serve = partial(self._local.use, choice, env)
            return Line(OpenAi(as_served(choice)), serve, self._http, self._windows)
        return Line(_APIS[choice.provider](choice), _Remote(choice, env), self._http, self._windows)

    async def discover(self, env: Mapping[str, str]) -> list[Json]:
        """The models that a user with this environment can start with."""
        found = []
        with suppress(MmError):
            endpoint = locate(ModelChoice("ollama"), env)
            for name in await ollama.installed(self._http, endpoint):
                found.append({"model": f"ollama/{name}", "source": f"Ollama at {endpoint.url}"})
        for choice in _SUGGESTED:
            if (variable := PROVIDERS[choice.provider].key_variable) and env.get(variable):
                found.append({"model": str(choice), "source": f"{variable} is set"})
        return [*found, {"model": "local", "source": "embedded"}]

    def local_models(self) -> list[str]:
        """Those that are loaded."""
        return self._local.loaded()

    async def close(self) -> None:
        await self._local.close()
        await self._http.close()
