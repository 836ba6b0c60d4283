"""Compile each module once, and run it on a warm worker."""

import asyncio
import os
import time
from typing import NamedTuple

import structlog

from mmd.cache import LruCache
from mmd.config.values import Hook, Module
from mmd.errors import ConfigError, ProcessError
from mmd.events import Emit, Notice
from mmd.hooks.reply import Finished
from mmd.hooks.wasm.cache import DiskCache, MachineCode
from mmd.hooks.wasm.fork_server import CHILD_ENV
from mmd.hooks.wasm.protocol import REJECTED, InstanceSpec, Job
from mmd.hooks.wasm.worker_pool import START_SECONDS, WorkerPool
from mmd.processes import ProcessEnv, Scope, Tail, describe_exit, python_command

MAX_MODULES = 64
MAX_MODULE_BYTES = 512 << 20
"""The total size of the machine code in memory."""
MAX_COMPILERS = 4
COMPILE_SECONDS = 600
ANNOUNCE_SECONDS = 0.7

log = structlog.get_logger()


class _Loaded(NamedTuple):
    path: str
    code: MachineCode


class WasmPool:
    def __init__(self) -> None:
        self._scope = Scope()
        self._disk = DiskCache()
        self._loaded: LruCache[str, _Loaded] = LruCache(
            MAX_MODULES, MAX_MODULE_BYTES, lambda loaded: loaded.code.size
        )
        self._workers = WorkerPool(self._scope, on_empty=self._unload_all)
        self._loading: dict[str, asyncio.Task[MachineCode]] = {}
        self._compiling: set[str] = set()
        self._compilers = asyncio.Semaphore(MAX_COMPILERS)

    async def prepare(self, hook: Hook, emit: Emit) -> None:
        """Compile and check a hook's module, and warm a worker. Raises `ConfigError`."""
        module = _module_of(hook)
        self._workers.warm()
        if self._loaded.get(module.digest):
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

    async def run(self, hook: Hook, stdin: bytes, env: ProcessEnv) -> Finished:
        """Run a hook's module in a fresh instance. Raises `ProcessError`."""
        spec = _spec(hook)
        loaded = self._loaded.get(spec.digest)
        code = loaded.code if loaded else await asyncio.shield(self._load_once(hook))
        job = Job(spec, True, os.fsencode(env.cwd), env.umask, hook.read, hook.write)
        return await self._workers.run(job, code, stdin, hook.timeout)

    def modules(self) -> list[str]:
        """Return the paths of the modules that are in memory."""
        return sorted(loaded.path for loaded in self._loaded.values())

    def workers(self) -> int:
        return len(self._workers)

    async def close(self) -> None:
        for loading in self._loading.values():
            loading.cancel()
        await asyncio.gather(*self._loading.values(), self._workers.close(), return_exceptions=True)
        self._unload_all()
        self._scope.close()

    def _load_once(self, hook: Hook) -> asyncio.Task[MachineCode]:
        """Return the task that loads the module. It is shared, so callers must shield it."""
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
        module = _module_of(hook)
        check = Job(_spec(hook))
        self._workers.warm()
        try:
            code = await asyncio.to_thread(self._disk.load, module.digest)
            if code:
                try:
                    await self._workers.run(check, code, b"", START_SECONDS)
                except ProcessError:  # sound, but made for another processor
                    code = None
            if not code:
                code = await self._compile(module)
                await self._workers.run(check, code, b"", START_SECONDS)
        except OSError as error:
            raise ProcessError(f"could not be loaded: {error.strerror}") from error
        self._loaded.put(module.digest, _Loaded(module.path, code))
        return code

    async def _compile(self, module: Module) -> MachineCode:
        chunks: list[bytes] = []
        stderr = Tail()
        began = time.monotonic()
        self._compiling.add(module.digest)
        try:
            async with self._compilers, asyncio.timeout(COMPILE_SECONDS):
                status = await self._scope.run(
                    python_command("mmd.hooks.wasm.compiler"),
                    CHILD_ENV,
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

    def _unload_all(self) -> None:
        for digest in list(self._loaded):
            self._loaded.pop(digest)


def _module_of(hook: Hook) -> Module:
    assert hook.module
    return hook.module


def _spec(hook: Hook) -> InstanceSpec:
    return InstanceSpec(
        _module_of(hook).digest, hook.event, hook.memory, bool(hook.read or hook.write)
    )
