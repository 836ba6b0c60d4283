"""Compile and run a hook's code on Monty's workers."""

import ast
import asyncio
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Self

from pydantic_monty import (
    AsyncFunctionSnapshot,
    AsyncMonty,
    AsyncMontySession,
    AsyncSnapshot,
    CollectString,
    MontyComplete,
    MontyError,
    MontyRuntimeError,
    MontySyntaxError,
    MountDir,
    ResourceLimits,
)

from mmd.config.values import Hook, PythonSource
from mmd.errors import ConfigError, ProcessError
from mmd.hooks.folders import open_folders
from mmd.hooks.reply import MAX_REPLY_BYTES, Finished, out_of_memory, show_size, timed_out
from mmd.paths import is_within
from mmd.processes import Tail

MAX_WORKERS = 32
_MAX_FILE_CALLS = 1_000_000
_LOADING_BYTES = 1 << 20
"""What Monty needs to load a compiled hook, which is not the hook's own use."""
_GRACE_SECONDS = 0.5
"""Monty stops a slow hook itself, and names the line. This much later, its worker is killed."""

_SHORT_CHARACTERS = 1000
"""Up to this length, compiling a hook for each run is quicker than loading a snapshot."""

# A longer hook is compiled once, and saved where it waits for its event: before any of its code.
_WAIT = "_mm_event = _mm_wait()\n"
# The reply becomes JSON inside the worker, where the hook's limits bound that work too.
_CALL = "\nimport json as _mm_json\n_mm_json.dumps(hook(_mm_json.loads(_mm_event)))"
_GLOBALS = {"__name__": "hook"}
_FUTURE_IMPORT = re.compile(r"^from __future__ import [\w, ]+", re.MULTILINE)
_DEFINITION = re.compile(r"^(?:def hook\b|hook *[:=])", re.MULTILINE)


class Interpreter:
    def __init__(self, workers: AsyncMonty) -> None:
        self._workers = workers

    @classmethod
    async def start(cls) -> Self:
        try:
            return cls(await AsyncMonty(max_processes=MAX_WORKERS).__aenter__())
        except (OSError, RuntimeError, MontyError) as error:
            raise ProcessError(f"got no interpreter: {error}") from error

    async def close(self) -> None:
        await self._workers.__aexit__(None, None, None)

    async def compile(self, code: PythonSource) -> bytes:
        """Return what `run` takes. Raises `ConfigError` for bad syntax, imports or no `hook`."""
        imports = await asyncio.to_thread(_imports, code)
        if not _DEFINITION.search(code.source):
            raise ConfigError(f"{_locate(code, 1)}: a python hook needs `def hook(event):`")
        try:
            for statement in imports:
                await self._check_import(statement, code)
            return await self._compile(code)
        except (MontyError, RuntimeError) as error:
            raise ProcessError(f"could not be checked: {error}") from error

    async def run(self, hook: Hook, compiled: bytes, stdin: bytes, cwd: str) -> Finished:
        """Call `hook(event)`, and return its reply as JSON. Raises `ProcessError`."""
        assert hook.python
        where = _locate_hook(hook.python)
        printed = CollectString(MAX_REPLY_BYTES)
        limits = ResourceLimits(
            max_feed_duration_secs=hook.timeout,
            max_total_sleep_secs=hook.timeout,
            max_memory=hook.memory + _LOADING_BYTES,
            max_suspensions=_MAX_FILE_CALLS,
        )
        try:
            with _mounts(hook, cwd) as mounts:
                async with (
                    self._workers.checkout(limits=limits) as session,
                    asyncio.timeout(hook.timeout + _GRACE_SECONDS),
                ):
                    step = await _start(
                        session, hook.python, compiled, stdin.decode(), printed, mounts
                    )
                    while not isinstance(step, MontyComplete):  # it stops at each file access
                        step = await step.resume_auto()
                    reply = step.output
        except TimeoutError:
            raise ProcessError(
                f"{timed_out(hook.timeout)} at {where}", _tail(printed.output)
            ) from None
        except MontyRuntimeError as error:
            raise _explain(hook, error, printed.output) from None
        except (MontyError, RuntimeError) as error:
            raise ProcessError("lost its worker, which crashed or was killed", str(error)) from None
        if len(reply) > MAX_REPLY_BYTES:
            raise ProcessError(f"returned more than {show_size(MAX_REPLY_BYTES)} at {where}")
        if reply != "null" and not reply.startswith("{"):
            raise ProcessError(
                f"returned neither a dict nor None at {where}", _tail(printed.output)
            )
        return Finished(0, b"" if reply == "null" else reply.encode(), _tail(printed.output), where)

    async def _check_import(self, statement: ast.stmt, code: PythonSource) -> None:
        try:
            async with self._workers.checkout() as session:
                await session.feed_run(ast.unparse(statement))
        except (MontySyntaxError, MontyRuntimeError) as error:
            raise ConfigError(
                f"{_locate(code, statement.lineno)}: {error.display('msg')}; python hooks have"
                " only a part of the standard library, and a command hook has all of it"
            ) from None

    async def _compile(self, code: PythonSource) -> bytes:
        limits = ResourceLimits(max_suspensions=_MAX_FILE_CALLS)
        try:
            async with self._workers.checkout(limits=limits) as session:
                waiting = await session.feed_start(_WAIT + _program(code), inputs=_GLOBALS, cwd="/")
                assert isinstance(waiting, AsyncFunctionSnapshot)
                return waiting.dump()
        except (MontySyntaxError, MontyRuntimeError) as error:
            line = max((frame.line - 1 for frame in error.traceback()), default=1)
            raise ConfigError(f"{_locate(code, line)}: {error.display('msg')}") from None


def _program(code: PythonSource) -> str:
    return _FUTURE_IMPORT.sub("", code.source) + _CALL


async def _start(
    session: AsyncMontySession,
    code: PythonSource,
    compiled: bytes,
    event: str,
    printed: CollectString,
    mounts: list[MountDir],
) -> AsyncSnapshot:
    """Run a hook until it ends, or until it first needs a file."""
    if len(code.source) <= _SHORT_CHARACTERS:
        source, inputs = "\n" + _program(code), _GLOBALS | {"_mm_event": event}
        return await session.feed_start(
            source, inputs=inputs, cwd="/", print_callback=printed, mount=mounts
        )
    waiting = await session.load_snapshot(compiled, print_callback=printed, mount=mounts)
    assert isinstance(waiting, AsyncFunctionSnapshot)
    return await waiting.resume({"return_value": event})


def _imports(code: PythonSource) -> list[ast.Import | ast.ImportFrom]:
    try:
        tree = ast.parse(code.source)
        compile(tree, code.file, "exec", dont_inherit=True)  # finds a stray `break`, for one
    except SyntaxError as error:
        raise ConfigError(f"{_locate(code, error.lineno or 1)}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise ConfigError(f"{_locate(code, 1)}: the code cannot be parsed: {error}") from None
    return [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]


@contextmanager
def _mounts(hook: Hook, cwd: str) -> Iterator[list[MountDir]]:
    if not (hook.read or hook.write):
        yield []
        return
    with open_folders(cwd, hook.read, hook.write) as folders, ExitStack() as opened:
        mounts = []
        for folder in folders:
            # Monty refuses folders that overlap.
            around = [f for f in folders if f is not folder and is_within(f.name, folder.name)]
            if around and around[0].writable != folder.writable:
                raise ProcessError(
                    f"cannot write {folder.name}, which lies in its read folder {around[0].name}"
                )
            if not around:
                mount = MountDir(
                    host_path=folder.handle,
                    virtual_path=f"/{folder.name}",
                    mode="read-write" if folder.writable else "read-only",
                    memory_usage_limit=hook.memory,
                )
                mounts.append(opened.enter_context(mount))
        yield mounts


def _explain(hook: Hook, error: MontyRuntimeError, printed: str) -> ProcessError:
    """Name the failure and its line. The message may quote a secret, so only the user gets it."""
    assert hook.python
    last_line = hook.python.source.count("\n") + 1
    lines = [frame.line - 1 for frame in error.traceback() if 0 < frame.line - 1 <= last_line]
    where = _locate(hook.python, lines[-1]) if lines else _locate_hook(hook.python)
    match error.exception():
        case TimeoutError():
            failure = timed_out(hook.timeout)
        case MemoryError() if f"> {MAX_REPLY_BYTES} bytes" in str(error) and printed:
            failure = f"printed more than {show_size(MAX_REPLY_BYTES)}"
        case MemoryError():
            failure = out_of_memory(hook.memory)
        case _:
            failure = f"raised {error.display('type-msg').partition(':')[0]}"
    return ProcessError(f"{failure} at {where}", _tail(f"{printed}{error.display('type-msg')}"))


def _locate(code: PythonSource, line: int) -> str:
    return f"{code.file}:{code.first_line + line - 1}"


@lru_cache
def _locate_hook(code: PythonSource) -> str:
    definition = _DEFINITION.search(code.source)
    return _locate(code, code.source.count("\n", 0, definition.start() if definition else 0) + 1)


def _tail(text: str) -> str:
    tail = Tail()
    tail(text.encode())
    return str(tail)
