"""Finds the models that a user can start with."""

from collections.abc import Mapping
from contextlib import suppress

from mmd.config.values import ModelChoice
from mmd.errors import MmError
from mmd.messages import Json
from mmd.models.apis import ollama
from mmd.models.endpoint import key_sources, locate
from mmd.models.http import Http

_SUGGESTED = (ModelChoice("anthropic", "claude-sonnet-5-6"), ModelChoice("openai", "gpt-5.5"))


async def discover(http: Http, env: Mapping[str, str]) -> list[Json]:
    """List the models that call tools and that work in this environment, each with its source."""
    found = []
    with suppress(MmError):
        endpoint = locate(ModelChoice("ollama"), env)
        for name, calls_tools in (await ollama.installed(http, endpoint) or {}).items():
            if calls_tools:
                found.append({"model": f"ollama/{name}", "source": f"Ollama at {endpoint.url}"})
    for choice in _SUGGESTED:
        if variable := next(filter(env.get, key_sources(choice)), None):
            found.append({"model": str(choice), "source": f"{variable} is set"})
    return [*found, {"model": "local", "source": "embedded"}]


async def find_problem(http: Http, choice: ModelChoice, env: Mapping[str, str]) -> str | None:
    """Say why a model would fail at its first question, as far as that shows without one."""
    if choice.provider == "local":
        return None
    try:
        endpoint = locate(choice, env)
    except MmError as error:
        return str(error)
    if choice.provider != "ollama":
        return None
    if (installed := await ollama.installed(http, endpoint)) is None:
        return f"Ollama does not answer at {endpoint.url}"
    for name, calls_tools in installed.items():
        if ollama.is_same_model(name, choice.name):
            return None if calls_tools else f"{choice} cannot call tools"
    return f"Ollama has no model {choice.name}: run `ollama pull {choice.name}`"
