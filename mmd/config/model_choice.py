"""Which model a file, an option or a variable names."""

import os
import re
from typing import cast, get_args

from msgspec import structs

from mmd.config.nodes import Node
from mmd.config.scalars import check_headers, check_url, dollars
from mmd.config.shape import ModelEntry, PriceEntry
from mmd.config.sources import absolute
from mmd.config.suggest import nearest, quoted
from mmd.config.values import ModelChoice, Price, Provider
from mmd.errors import ConfigError

_SERVER_KEYS = ("baseUrl", "apiKeyEnv", "apiKeyCommand", "headers")


def parse_model(shorthand: str, base_dir: str) -> ModelChoice:
    """Read `local`, `local/PATH.gguf` or `PROVIDER/NAME`."""
    provider, slash, name = shorthand.strip().partition("/")
    if not shorthand.strip().isprintable():
        raise ConfigError(f"the model {quoted(shorthand)} holds a character that no name does")
    if provider not in get_args(Provider):
        hint = nearest(provider, get_args(Provider))
        cause = "has an unknown provider" if slash else "must be local or PROVIDER/NAME"
        raise ConfigError(f"the model {quoted(shorthand)} {cause}{hint}")
    return _choice(cast(Provider, provider), name, base_dir)


def read_model(entry: str | ModelEntry | None, node: Node) -> ModelChoice | None:
    if entry is None:
        return None
    base_dir = os.path.dirname(node.origin.file)
    if isinstance(entry, str):
        with node.blamed():
            return parse_model(entry, base_dir)
    check_url(entry.base_url, node.at("baseUrl"))
    if entry.api_key_env and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", entry.api_key_env):
        raise node.at("apiKeyEnv").error("apiKeyEnv takes a variable's name, with no $, not a key")
    if entry.api_key_env and entry.api_key_command:
        raise node.at("apiKeyCommand").error("a model needs apiKeyEnv or apiKeyCommand, not both")
    check_headers(entry.headers, node.at("headers"))
    with node.blamed():
        if entry.base_url:
            choice = ModelChoice(entry.provider or "openai", entry.name)
        elif entry.provider:
            choice = _choice(entry.provider, entry.name, base_dir)
        else:
            choice = parse_model(entry.name or "local", base_dir)
    if choice.provider == "local" and (keys := [key for key in _SERVER_KEYS if key in node.keys]):
        raise node.error(f"local takes no {keys[0]}; for a server, use provider: openai")
    if entry.api and choice.provider != "openai":
        raise node.at("api").error(f"api goes with provider openai, not with {choice.provider}")
    return structs.replace(
        choice,
        base_url=entry.base_url,
        api_key_env=entry.api_key_env,
        context_window=entry.context_window,
        params=entry.params,
        api=entry.api,
        api_key_command=entry.api_key_command,
        headers=entry.headers,
        retries=entry.retries,
        price=_price(entry.price) if entry.price else None,
        origin=node.origin,
    )


def _price(entry: PriceEntry) -> Price:
    def optional(written: str | float | None, key: str) -> float | None:
        return None if written is None else dollars(written, entry.node.at(key))

    return Price(
        input=dollars(entry.input, entry.node.at("input")),
        output=dollars(entry.output, entry.node.at("output")),
        cached_input=optional(entry.cached_input, "cachedInput"),
        cache_write=optional(entry.cache_write, "cacheWrite"),
    )


def _choice(provider: Provider, name: str, base_dir: str) -> ModelChoice:
    if provider != "local":
        if not name:
            raise ConfigError(f"the model needs a name, as in {provider}/NAME")
        return ModelChoice(provider, name)
    if name and not name.lower().endswith(".gguf"):
        raise ConfigError(f"local serves a .gguf file, which {quoted(name)} is not")
    return ModelChoice(provider, name and absolute(name, base_dir))
