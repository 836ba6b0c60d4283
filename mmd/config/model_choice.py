"""Which model a file, an option or a variable names."""

import os
import re
from typing import cast, get_args

from msgspec import structs

from mmd.config.nodes import Node
from mmd.config.scalars import check_url
from mmd.config.shape import ModelEntry
from mmd.config.sources import absolute
from mmd.config.suggest import nearest, quoted
from mmd.config.values import ModelChoice, Provider
from mmd.errors import ConfigError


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
    with node.blamed():
        if entry.base_url:
            choice = ModelChoice(entry.provider or "openai", entry.name)
        elif entry.provider:
            choice = _choice(entry.provider, entry.name, base_dir)
        else:
            choice = parse_model(entry.name or "local", base_dir)
    if choice.provider == "local" and (entry.base_url or entry.api_key_env):
        raise node.error("local takes no baseUrl or apiKeyEnv; for a server, use provider: openai")
    return structs.replace(
        choice,
        base_url=entry.base_url,
        api_key_env=entry.api_key_env,
        context_window=entry.context_window,
        params=entry.params,
    )


def _choice(provider: Provider, name: str, base_dir: str) -> ModelChoice:
    if provider != "local":
        if not name:
            raise ConfigError(f"the model needs a name, as in {provider}/NAME")
        return ModelChoice(provider, name)
    if name and not name.lower().endswith(".gguf"):
        raise ConfigError(f"local serves a .gguf file, which {quoted(name)} is not")
    return ModelChoice(provider, name and absolute(name, base_dir))
