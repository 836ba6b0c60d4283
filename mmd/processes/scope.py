"""Starts children in a session's directory and environment, and ends them with their owner."""

import asyncio
import itertools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from mmclient import platform
from mmd import reaper
from mmd.errors import ProcessError
from mmd.processes.attributes import ProcessAttributes
from mmd.processes.child import DAEMON_MARK, Child, LocalChild, running_reaper, tell_reaper
from mmd.processes.output import Pipe, Sink

_serials = itertools.count()


class ProcessEnv(Struct, frozen=True):
    """What a session's children start with. All of it comes from the client."""

    cwd: str
    env: Mapping[str, str]
    umask: int = 0o022
    attributes: ProcessAttributes | None = None
    """From `child_attributes`. With None, a child keeps the daemon's and starts sooner."""

    def with_env(self, extra: Mapping[str, str]) -> "ProcessEnv":
        return replace(self, env={**self.env, **extra})


class Spawn(NamedTuple):
    """A process that a scope is about to create."""

    command: Sequence[str]
    process_env: ProcessEnv
    stdio: Sequence[int]
    """Three descriptors, or `subprocess.DEVNULL` and `subprocess.STDOUT` in their place."""
    pass_fds: Sequence[int]
    outputs: list[Pipe]


def python_command(module: str, *arguments: str) -> list[str]:
    """Return the command that runs one of mm's modules, ignoring those of the working directory."""
    return [sys.executable, "-P", "-m", module, *arguments]


@contextmanager
def _starting() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise ProcessError(f"could not start: {error}") from error


class Scope:
    """Owns children. Closing it ends them, and whatever they left in the background."""

    def __init__(self) -> None:
        self._mark: str | None = None

    def spawn(
        self,
        command: Sequence[str],
        process_env: ProcessEnv,
        *,
        stdin: int = subprocess.DEVNULL,
        stdout: int | Sink = subprocess.DEVNULL,
        stderr: int | Sink = subprocess.DEVNULL,
        pass_fds: Sequence[int] = (),
        on_sink_error: Callable[[Exception], None] = lambda error: None,
    ) -> Child:
        """Start a child. Raise `ProcessError` if it cannot start.

        Each output goes to a descriptor or a sink. The child inherits `pass_fds` under the same
        numbers; the caller still closes its own copies.
        """
        outputs: list[Pipe] = []

        def descriptor(target: int | Sink) -> int:
            if isinstance(target, int):
                return target
            outputs.append(Pipe(target, on_sink_error))
            theirs.callback(os.close, outputs[-1].writing)
            return outputs[-1].writing

        with _starting(), ExitStack() as theirs:
            stdio = (stdin, descriptor(stdout), descriptor(stderr))
            return self._start(Spawn(command, process_env, stdio, pass_fds, outputs))

    def _start(self, spawn: Spawn) -> Child:
        """Create the process."""
        command, process_env, (stdin, stdout, stderr), pass_fds, outputs = spawn
        # A closed scope takes a new mark, since the reaper may still be ending the old one.
        self._mark = self._mark or f"{DAEMON_MARK}.{next(_serials)}."
        mark = f"{self._mark}{next(_serials)}."
        attributes = process_env.attributes
        running_reaper()
        process = subprocess.Popen(
            command,
            cwd=process_env.cwd,
            env={**process_env.env, reaper.MARK_VARIABLE: mark},
            umask=process_env.umask,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            pass_fds=pass_fds,
            start_new_session=True,
            preexec_fn=attributes.apply if attributes else None,
        )
        return LocalChild(process, mark, outputs)

    async def run(
        self,
        command: Sequence[str],
        process_env: ProcessEnv,
        *,
        stdin: bytes | None = None,
        stdout: Sink,
        stderr: int | Sink = subprocess.STDOUT,
    ) -> int:
        """Run a child to its exit and return its status. Cancelling this ends the child."""
        failures: list[Exception] = []

        def give_up(error: Exception) -> None:
            failures.append(error)
            child.kill()

        with ExitStack() as files:
            source = subprocess.DEVNULL
            if stdin is not None:
                # A file in memory, unlike a pipe, does not mind a child that never reads it.
                with _starting():
                    memory = files.enter_context(open(platform.memory_file("stdin"), "w+b"))
                    memory.write(stdin)
                    memory.seek(0)
                source = memory.fileno()
            child = self.spawn(
                command,
                process_env,
                stdin=source,
                stdout=stdout,
                stderr=stderr,
                on_sink_error=give_up,
            )
        try:
            status = await child.wait()
        except asyncio.CancelledError:
            await child.stop()
            raise
        if failures:
            raise failures[0]
        return status

    async def converse(
        self,
        command: Sequence[str],
        process_env: ProcessEnv,
        *,
        stderr: int | Sink,
        line_limit: int,
    ) -> tuple[Child, asyncio.StreamReader, asyncio.StreamWriter]:
        """Start a child to talk to over its stdin and stdout. Close the writer when done."""
        child_stdin, requests = os.pipe()
        replies, child_stdout = os.pipe()
        with ExitStack() as ours:
            outgoing = ours.enter_context(open(requests, "wb", buffering=0))
            incoming = ours.enter_context(open(replies, "rb", buffering=0))
            try:
                child = self.spawn(
                    command, process_env, stdin=child_stdin, stdout=child_stdout, stderr=stderr
                )
            finally:
                os.close(child_stdin)
                os.close(child_stdout)
            ours.callback(child.kill)
            loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(line_limit)
            await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), incoming)
            transport, protocol = await loop.connect_write_pipe(
                lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), outgoing
            )
            ours.pop_all()
        return child, reader, asyncio.StreamWriter(transport, protocol, None, loop)

    def close(self) -> None:
        if self._mark:
            tell_reaper(f"! {self._mark}")
            self._mark = None


class ChildScope(Scope):
    """Starts its children through another scope, and ends only its own."""

    def __init__(self, parent: Scope, adapt: Callable[[ProcessEnv], ProcessEnv]) -> None:
        super().__init__()
        self._parent = parent
        self._adapt = adapt
        self._children: list[Child] = []

    def _start(self, spawn: Spawn) -> Child:
        child = self._parent._start(spawn._replace(process_env=self._adapt(spawn.process_env)))
        self._children.append(child)
        return child

    def close(self) -> None:
        while self._children:
            self._children.pop().kill()
