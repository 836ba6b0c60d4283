"""Agent files for the daemon: parsed off the event loop, and kept while they are unchanged."""

import asyncio
import os
import re
from collections.abc import Callable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from mmd.config import nodes, reader
from mmd.config.agents import AgentReader
from mmd.config.model_choice import read_model
from mmd.config.shape import AgentFile
from mmd.config.sources import Sources
from mmd.config.teams import read_team
from mmd.config.values import Agent, ModelChoice, Module, Team
from mmd.errors import ConfigError

MAX_KEPT_FILES = 64
MAX_KEPT_BYTES = 256 << 20

_MODEL_BLOCK = re.compile(r"^model *:.*(\n([ \t\r#].*)?$)*", re.MULTILINE)

T = TypeVar("T")


class Loader:
    def __init__(self) -> None:
        self._modules: WeakValueDictionary[str, Module] = WeakValueDictionary()
        self._teams = _Cache(
            lambda path, sources: read_team(path, AgentReader(sources, self._modules))
        )
        self._models = _Cache(_read_model_alone)

    async def load(self, path: str) -> Team:
        """Raises `ConfigError` for this file. A callee's error waits in the team."""
        return await self._teams.get(path)

    async def default_model(self, path: str) -> ModelChoice | None:
        """The `model` of a file that may be missing, or wrong in other ways."""
        return await self._models.get(path)

    def files(self) -> list[str]:
        """The agent files that loaded, and are kept."""
        members = (item for team, _ in self._teams.kept.values() for item in team.members.items())
        return sorted({path for path, member in members if isinstance(member, Agent)})


class _Cache(Generic[T]):
    def __init__(self, build: Callable[[str, Sources], T]) -> None:
        self._build = build
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.kept: dict[str, tuple[T, Sources]] = {}
        """The least recently used comes first."""

    async def get(self, path: str) -> T:
        if (entry := self.kept.get(path)) and entry[1].look_unchanged():
            self.kept[path] = self.kept.pop(path)
            return entry[0]
        async with self._locks.setdefault(path, asyncio.Lock()):
            entry = await asyncio.to_thread(self._refresh, path, self.kept.pop(path, None))
            self.kept[path] = entry
        while len(self.kept) > 1 and self._is_full():
            del self.kept[next(iter(self.kept))]
        return entry[0]

    def _refresh(self, path: str, entry: tuple[T, Sources] | None) -> tuple[T, Sources]:
        if entry and entry[1].are_unchanged():
            return entry
        sources = Sources()
        return self._build(path, sources), sources

    def _is_full(self) -> bool:
        size = sum(sources.size for _, sources in self.kept.values())
        return len(self.kept) > MAX_KEPT_FILES or size > MAX_KEPT_BYTES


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
