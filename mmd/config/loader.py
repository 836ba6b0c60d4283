"""Agent files for the daemon: parsed off the event loop, and kept while they are unchanged."""

import asyncio
import os
import re
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from mmd.cache import LruCache
from mmd.config import nodes, reader
from mmd.config.files import Files
from mmd.config.model_choice import read_model
from mmd.config.policy_files import policy_paths, read_policy
from mmd.config.shape import AgentFile
from mmd.config.sources import Sources
from mmd.config.teams import read_team
from mmd.config.values import Agent, ModelChoice, Module, Policy, Team
from mmd.errors import ConfigError

MAX_KEPT_FILES = 64
MAX_KEPT_BYTES = 256 << 20

_MODEL_BLOCK = re.compile(r"^model *:.*(\n([ \t\r#].*)?$)*", re.MULTILINE)

K = TypeVar("K")
T = TypeVar("T")


class Loader:
    def __init__(self) -> None:
        self._modules: WeakValueDictionary[str, Module] = WeakValueDictionary()
        self._teams: _Cache[str, Team] = _Cache(
            lambda path, sources: read_team(path, Files(sources, self._modules))
        )
        self._policies: _Cache[tuple[str, ...], Policy] = _Cache(
            lambda paths, sources: read_policy(paths, Files(sources, self._modules))
        )
        self._models = _Cache(_read_model_alone)

    async def load(self, path: str) -> Team:
        """Load an agent and its callees. A broken callee raises only when it is asked for."""
        return await self._teams.get(path)

    async def policy(self, env: Mapping[str, str]) -> Policy:
        """Load the machine's and the user's policy. Raises `ConfigError` if one is broken."""
        return await self._policies.get(policy_paths(env))

    async def default_model(self, path: str) -> ModelChoice | None:
        """Return the `model` of a file, even if its other keys are wrong. None if it is missing."""
        return await self._models.get(path)

    def files(self) -> list[str]:
        """List the agent files that are in the cache."""
        members = (item for team in self._teams.values() for item in team.members.items())
        return sorted({path for path, member in members if isinstance(member, Agent)})


class _Cache(Generic[K, T]):
    """Keeps a value for as long as the files that it was built from are unchanged."""

    def __init__(self, build: Callable[[K, Sources], T]) -> None:
        self._build = build
        self._locks: WeakValueDictionary[K, asyncio.Lock] = WeakValueDictionary()
        self._entries: LruCache[K, tuple[T, Sources]] = LruCache(
            MAX_KEPT_FILES, MAX_KEPT_BYTES, lambda entry: entry[1].size
        )

    def values(self) -> list[T]:
        return [value for value, _ in self._entries.values()]

    async def get(self, key: K) -> T:
        if (entry := self._entries.get(key)) and entry[1].look_unchanged():
            return entry[0]
        async with self._locks.setdefault(key, asyncio.Lock()):
            entry = await asyncio.to_thread(self._refresh, key, self._entries.pop(key))
            self._entries.put(key, entry)
        return entry[0]

    def _refresh(self, key: K, entry: tuple[T, Sources] | None) -> tuple[T, Sources]:
        if entry and entry[1].are_unchanged():
            return entry
        sources = Sources()
        return self._build(key, sources), sources


def _read_model_alone(path: str, sources: Sources) -> ModelChoice | None:
    try:
        source = sources.read(path, nodes.MAX_FILE_BYTES)
    except ConfigError:
        if os.path.exists(path):
            raise
        return None
    text = nodes.decode(source, errors="replace")
    try:
        root = nodes.parse_yaml(text, source.path)
    except ConfigError:
        if not (block := _MODEL_BLOCK.search(text)):
            return None
        root = nodes.parse_yaml("\n" * text.count("\n", 0, block.start()) + block[0], source.path)
    if "model" not in root.keys:
        return None
    node = root.at("model")
    written = reader.read(nodes.Node({"model": node}, root.origin), AgentFile, "the agent file")
    return read_model(written.model, node)
