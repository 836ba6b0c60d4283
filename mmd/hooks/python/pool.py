"""Keep the interpreter's workers for as long as Python hooks are in use."""

import asyncio
import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from mmd.cache import LruCache
from mmd.config.values import Hook, PythonSource
from mmd.errors import ConfigError, ProcessError
from mmd.hooks.reply import Finished

if TYPE_CHECKING:
    from mmd.hooks.python.interpreter import Interpreter

IDLE_SECONDS = 120
_REMEMBERED_SOURCES = 256


class PythonPool:
    def __init__(self) -> None:
        self._interpreter: Interpreter | None = None
        self._starting = asyncio.Lock()
        self._compiled: LruCache[PythonSource, bytes] = LruCache(_REMEMBERED_SOURCES)
        self._users = 0
        self._used = False
        self._idle_watch: asyncio.Task[None] | None = None

    async def prepare(self, hook: Hook) -> None:
        """Check a hook's syntax and imports. Raises `ConfigError`."""
        try:
            await self._compile(hook)
        except ProcessError as error:
            raise ConfigError(f"{hook.origin}: the hook {error}") from error

    async def run(self, hook: Hook, stdin: bytes, cwd: str) -> Finished:
        """Run a hook in a fresh interpreter. Raises `ProcessError`."""
        compiled = await self._compile(hook)
        async with self._use() as interpreter:
            return await interpreter.run(hook, compiled, stdin, cwd)

    async def close(self) -> None:
        if self._idle_watch:
            self._idle_watch.cancel()
        await self._stop()

    async def _compile(self, hook: Hook) -> bytes:
        assert hook.python
        if not (compiled := self._compiled.get(hook.python)):
            async with self._use() as interpreter:
                compiled = await interpreter.compile(hook.python)
            self._compiled.put(hook.python, compiled)
        return compiled

    @asynccontextmanager
    async def _use(self) -> AsyncIterator["Interpreter"]:
        self._users += 1
        try:
            yield self._interpreter or await self._start()
        finally:
            self._users -= 1
            self._used = True

    async def _start(self) -> "Interpreter":
        async with self._starting:
            if not self._interpreter:
                name = "mmd.hooks.python.interpreter"
                module = await asyncio.to_thread(importlib.import_module, name)  # takes 35 ms
                self._interpreter = await module.Interpreter.start()
                self._idle_watch = asyncio.create_task(self._stop_when_idle())
            return self._interpreter

    async def _stop_when_idle(self) -> None:
        self._used = True
        while self._used or self._users:
            self._used = False
            await asyncio.sleep(IDLE_SECONDS)
        await self._stop()

    async def _stop(self) -> None:
        if interpreter := self._interpreter:
            self._interpreter = None
            await interpreter.close()
