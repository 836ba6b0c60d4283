"""Reads the files that agent files name, each once."""

import os
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from pathlib import Path

from mmd.config.nodes import MAX_FILE_BYTES, Node
from mmd.config.scalars import file_path
from mmd.config.sources import Source, Sources
from mmd.config.suggest import nearest, quoted
from mmd.config.values import Module

MAX_MODULE_BYTES = 64 << 20
SHIPPED_PREFIX = "mm:"
SHIPPED_GUARDS = Path(__file__).resolve().parent.parent / "guards"


class Files:
    def __init__(self, sources: Sources, modules: MutableMapping[str, Module]) -> None:
        self.sources = sources
        self._modules_by_digest = modules
        self._read: dict[tuple[str, int], Source] = {}
        self._recorded: list[str] = []

    def text(self, path: str, limit: int = MAX_FILE_BYTES) -> Source:
        if (path, limit) not in self._read:
            self._read[path, limit] = self.sources.read(path, limit)
        source = self._read[path, limit]
        self._recorded += (path, source.path)
        return source

    def named(self, written: str, node: Node, limit: int = MAX_FILE_BYTES) -> Source:
        """Read a path that is relative to the file in which `node` stands."""
        with node.blamed():
            return self.text(file_path(written, node), limit)

    def included(self, written: str, node: Node) -> Source:
        """Read an entry of `include`: a path, or the name of a guard that ships with mm."""
        if not written.startswith(SHIPPED_PREFIX):
            return self.named(written, node)
        shipped = {SHIPPED_PREFIX + path.stem: path for path in SHIPPED_GUARDS.glob("*.yaml")}
        if written not in shipped:
            raise node.error(
                f"mm has no guard {quoted(written)}{nearest(written, sorted(shipped))}"
            )
        return self.named(os.fspath(shipped[written]), node)

    def module(self, written: str, node: Node) -> Module:
        source = self.named(written, node, MAX_MODULE_BYTES)
        module = Module(source.path, source.digest, source.content)
        return self._modules_by_digest.setdefault(source.digest, module)

    @contextmanager
    def recording(self) -> Iterator[list[str]]:
        """Collect the paths that are read meanwhile, both as named and with links resolved."""
        self._recorded = []
        try:
            yield self._recorded
        finally:
            self._recorded = []
