"""The entry point: compile each module once, and run it on a warm worker."""

import asyncio
import os
import time
from typing import NamedTuple

import structlog

from mmd.config.values import Hook, Module
from mmd.errors import ConfigError, ProcessError
from mmd.events import Emit, Notice
from mmd.hooks.reply import Finished
from mmd.hooks.wasm.cache import DiskCache, MachineCode
from mmd.hooks.wasm.crew import START_SECONDS, Crew
from mmd.hooks.wasm.nursery import NOWHERE
from mmd.hooks.wasm.protocol import REJECTED, Job, Recipe
from mmd.processes import ProcessEnv, Scope, Tail, describe_exit, python_command

MAX_MODULES = 64
MAX_MODULE_BYTES = 512 << 20
"""Of machine code in memory, in all."""
MAX_COMPILERS = 4
COMPILE_SECONDS = 600
ANNOUNCE_SECONDS = 0.7

log = structlog.get_logger()


class _Warm(NamedTuple):
    path: str
    code: MachineCode


class WasmPool:
    def __init__(self) -> None:
        self._scope = Scope()
        self._disk = DiskCache()
        self._warm: dict[str, _Warm] = {}  # by digest, the least recently used first
        self._crew = Crew(self._scope, on_empty=self._warm.clear)
        self._loading: dict[str, asyncio.Task[MachineCode]] = {}
        self._compiling: set[str] = set()
        self._compilers = asyncio.Semaphore(MAX_COMPILERS)

    async def prepare(self, hook: Hook, emit: Emit) -> None:
        """Compile and check a hook's module, and warm a worker. Raises `ConfigError`."""
        module = _module_of(hook)
        self._crew.warm()
        if module.digest in self._warm:
            return
        loading = self._load_once(hook)
        while not loading.done():
            await asyncio.wait([loading], timeout=ANNOUNCE_SECONDS)
            if module.digest in self._compiling:
                emit(Notice(f"Compiling {os.path.basename(module.path)}; this is done only once."))
                break
        try:
            await asyncio.shield(loading)
        except ProcessError as error:
            raise ConfigError(f"{hook.origin}: {module.path} {error}") from error

    async def run(self, hook: Hook, stdin: bytes, place: ProcessEnv) -> Finished:
        """Run a hook's module in a fresh instance. Raises `ProcessError`."""
        recipe = _recipe(hook)
        if warm := self._warm.pop(recipe.digest, None):
            self._warm[recipe.digest] = warm
        code = warm.code if warm else await asyncio.shield(self._load_once(hook))
        job = Job(recipe, True, os.fsencode(place.cwd), place.umask, hook.read, hook.write)
        return await self._crew.do(job, code, stdin, hook.timeout)

    def modules(self) -> list[str]:
        """The paths of the modules that are in memory."""
        return sorted(warm.path for warm in self._warm.values())

    def workers(self) -> int:
        return len(self._crew)

    async def close(self) -> None:
        for loading in self._loading.values():
            loading.cancel()
        await asyncio.gather(*self._loading.values(), self._crew.close(), return_exceptions=True)
        self._warm.clear()
        self._scope.close()

    def _load_once(self, hook: Hook) -> asyncio.Task[MachineCode]:
        """A task of the pool's own, so that no caller's cancel reaches the others."""
        digest = _module_of(hook).digest

        def forget(loading: asyncio.Task[MachineCode]) -> None:
            del self._loading[digest]
            if not loading.cancelled():
                loading.exception()  # no news if every caller has left

        if digest not in self._loading:
            self._loading[digest] = asyncio.create_task(self._load(hook))
            self._loading[digest].add_done_callback(forget)
        return self._loading[digest]

    async def _load(self, hook: Hook) -> MachineCode:
        module, check = _module_of(hook), Job(_recipe(hook))
        self._crew.warm()
        try:
            code = await asyncio.to_thread(self._disk.load, module.digest)
            if code:
                try:
                    await self._crew.do(check, code, b"", START_SECONDS)
                except ProcessError:  # sound, but made for another processor
                    code = None
            if not code:
                code = await self._compile(module)
                await self._crew.do(check, code, b"", START_SECONDS)
        except OSError as error:
            raise ProcessError(f"could not be loaded: {error.strerror}") from error
        self._remember(module, code)
        return code

    async def _compile(self, module: Module) -> MachineCode:
        chunks: list[bytes] = []
        stderr, began = Tail(), time.monotonic()
        self._compiling.add(module.digest)
        try:
            async with self._compilers, asyncio.timeout(COMPILE_SECONDS):
                status = await self._scope.run(
                    python_command("mmd.hooks.wasm.compiler"),
                    NOWHERE,
                    stdin=module.code,
                    stdout=chunks.append,
                    stderr=stderr,
                )
        except TimeoutError:
            raise ProcessError(f"took more than {COMPILE_SECONDS} s to compile") from None
        finally:
            self._compiling.discard(module.digest)
        if status == REJECTED:
            raise ProcessError(str(stderr))
        if status:
            raise ProcessError(f"stopped the compiler, which {describe_exit(status)}", str(stderr))
        log.info("wasm compiled", module=module.path, seconds=round(time.monotonic() - began, 2))
        content = await asyncio.to_thread(b"".join, chunks)
        await asyncio.to_thread(self._disk.save, module.digest, content)
        return await asyncio.to_thread(MachineCode, content)

    def _remember(self, module: Module, code: MachineCode) -> None:
        while self._warm and (
            len(self._warm) >= MAX_MODULES
            or code.size + sum(warm.code.size for warm in self._warm.values()) > MAX_MODULE_BYTES
        ):
            del self._warm[next(iter(self._warm))]
        self._warm[module.digest] = _Warm(module.path, code)


def _module_of(hook: Hook) -> Module:
    assert hook.module
    return hook.module


def _recipe(hook: Hook) -> Recipe:
    return Recipe(_module_of(hook).digest, hook.event, hook.memory)
