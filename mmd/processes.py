"""The one way to start and end a child: for tools, hooks, servers, callees and workers."""

import asyncio
import itertools
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import ClassVar

from msgspec import Struct

from mmd import reaper
from mmd.errors import ProcessError

DAEMON_MARK = os.urandom(6).hex()
STDERR_TAIL_BYTES = 2000
MAX_BACKGROUND_PIPES = 1024
_DROP_PAUSE_SECONDS = 0.01
_READ_BYTES = 1 << 16
_MAX_PIPE_READS = 17  # a pipe holds 1 MiB at most

Sink = Callable[[bytes], object]
"""Takes a child's output as it comes. An exception that it raises ends the child."""

_serials = itertools.count()


class Place(Struct, frozen=True):
    """Where a session works. All of it comes from the client, none from the daemon."""

    cwd: str
    env: Mapping[str, str]
    umask: int = 0o022

    def with_env(self, extra: Mapping[str, str]) -> "Place":
        return Place(self.cwd, {**self.env, **extra}, self.umask)


class Tail:
    """A sink that keeps the end of what it is given."""

    def __init__(self) -> None:
        self._kept = b""

    def __call__(self, chunk: bytes) -> None:
        self._kept = (self._kept + chunk)[-STDERR_TAIL_BYTES:]

    def __str__(self) -> str:
        return self._kept.decode(errors="replace").strip()


def python_command(module: str, *arguments: str) -> list[str]:
    """Run one of mm's modules, with nothing imported from the working directory."""
    return [sys.executable, "-P", "-m", module, *arguments]


def describe_exit(status: int) -> str:
    return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"


@contextmanager
def _starting() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise ProcessError(f"could not start: {error}") from error


@cache
def _reaper() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-I", "-S", reaper.__file__, DAEMON_MARK]
    return subprocess.Popen(
        command, 0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    )


def _tell_reaper(order: str) -> None:
    orders = _reaper().stdin
    assert orders
    try:
        orders.write(f"{order}\n".encode())
    except BrokenPipeError:  # someone killed it
        orders.close()
        _reaper().wait()
        _reaper.cache_clear()
        _tell_reaper(order)


class _Output:
    """A pipe that feeds a sink from the event loop."""

    _lingering: ClassVar[dict["_Output", None]] = {}
    """Those that only background jobs still hold, the oldest first."""

    def __init__(self, sink: Sink, on_error: Callable[[Exception], None]) -> None:
        self._sink: Sink | None = sink
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._reading, self.writing = os.pipe()
        os.set_blocking(self._reading, False)
        self._listen()

    def finish(self) -> None:
        """Deliver what is waiting. What a background process writes later is read and dropped."""
        for _ in range(_MAX_PIPE_READS):
            if self._reading < 0 or not self._read():
                break
        self._sink = None
        if self._reading >= 0:
            self._lingering[self] = None
            if len(self._lingering) > MAX_BACKGROUND_PIPES:
                next(iter(self._lingering))._close()

    def _listen(self) -> None:
        if self._reading >= 0:
            self._loop.add_reader(self._reading, self._read)

    def _read(self) -> bool:
        try:
            chunk = os.read(self._reading, _READ_BYTES)
        except BlockingIOError:
            return False
        if not chunk:
            self._close()
        elif self._sink:
            try:
                self._sink(chunk)
            except Exception as error:
                self._sink = None
                self._on_error(error)
        elif self in self._lingering:  # or a `yes &` would keep the daemon busy for good
            self._loop.remove_reader(self._reading)
            self._loop.call_later(_DROP_PAUSE_SECONDS, self._listen)
        return bool(chunk)

    def _close(self) -> None:
        self._lingering.pop(self, None)
        self._loop.remove_reader(self._reading)
        os.close(self._reading)
        self._reading = -1


class Child:
    """A process in a session of its own, with no terminal."""

    def __init__(self, process: subprocess.Popen[bytes], mark: str, outputs: list[_Output]) -> None:
        self.pid = process.pid
        self._process, self._mark, self._outputs = process, mark, outputs
        self._exited = asyncio.Event()
        self._pidfd = os.pidfd_open(process.pid)
        asyncio.get_running_loop().add_reader(self._pidfd, self._reap)
        _tell_reaper(f"+ {mark} {self.pid}")

    @property
    def alive(self) -> bool:
        return not self._exited.is_set()

    async def wait(self) -> int:
        """The exit status, once the sinks have all that the child itself wrote."""
        await self._exited.wait()
        return self._process.returncode

    def kill(self) -> None:
        """End the child and all that it started, at once."""
        self._signal(signal.SIGKILL)
        _tell_reaper(f"! {self._mark}")

    async def stop(self) -> None:
        """End the child and all that it started, after a moment to clean up."""
        _tell_reaper(f"! {self._mark}")
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(reaper.GRACE_SECONDS):
                    await self.wait()
        finally:
            self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self.alive:  # until it is reaped, its number cannot be anyone else's
            with suppress(OSError):
                os.killpg(self.pid, number)

    def _reap(self) -> None:
        asyncio.get_running_loop().remove_reader(self._pidfd)
        os.close(self._pidfd)
        for output in self._outputs:
            output.finish()
        self._outputs.clear()  # their callbacks lead back here
        self._process.wait()
        self._exited.set()
        try:
            os.killpg(self.pid, 0)
        except OSError:
            _tell_reaper(f"- {self._mark}")
        else:
            _tell_reaper(f"~ {self._mark}")


class Scope:
    """Owns children. Closing it ends them, and whatever they left in the background."""

    def __init__(self) -> None:
        self._mark: str | None = None

    def spawn(
        self,
        command: Sequence[str],
        place: Place,
        *,
        stdin: int = subprocess.DEVNULL,
        stdout: int | Sink = subprocess.DEVNULL,
        stderr: int | Sink = subprocess.DEVNULL,
        pass_fds: Sequence[int] = (),
        on_sink_error: Callable[[Exception], None] = lambda error: None,
    ) -> Child:
        """Start a child. Each output goes to a descriptor or a sink. Raises `ProcessError`."""
        # A new one after a close, whose sweep takes a moment.
        self._mark = self._mark or f"{DAEMON_MARK}.{next(_serials)}."
        mark = f"{self._mark}{next(_serials)}."
        outputs: list[_Output] = []

        def descriptor(target: int | Sink) -> int:
            if isinstance(target, int):
                return target
            outputs.append(_Output(target, on_sink_error))
            theirs.callback(os.close, outputs[-1].writing)
            return outputs[-1].writing

        with _starting(), ExitStack() as theirs:
            _reaper()
            process = subprocess.Popen(
                command,
                cwd=place.cwd,
                env={**place.env, reaper.MARK_VARIABLE: mark},
                umask=place.umask,
                stdin=stdin,
                stdout=descriptor(stdout),
                stderr=descriptor(stderr),
                pass_fds=pass_fds,
                start_new_session=True,
            )
        return Child(process, mark, outputs)

    async def run(
        self,
        command: Sequence[str],
        place: Place,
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
                    memory = files.enter_context(open(os.memfd_create("stdin"), "w+b"))
                    memory.write(stdin)
                    memory.seek(0)
                source = memory.fileno()
            child = self.spawn(
                command, place, stdin=source, stdout=stdout, stderr=stderr, on_sink_error=give_up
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
        self, command: Sequence[str], place: Place, *, stderr: int | Sink, line_limit: int
    ) -> tuple[Child, asyncio.StreamReader, asyncio.StreamWriter]:
        """Start a child to talk to over its stdin and stdout. Close the writer when done."""
        child_stdin, requests = os.pipe()
        replies, child_stdout = os.pipe()
        with ExitStack() as ours:
            outgoing = ours.enter_context(open(requests, "wb", buffering=0))
            incoming = ours.enter_context(open(replies, "rb", buffering=0))
            try:
                child = self.spawn(
                    command, place, stdin=child_stdin, stdout=child_stdout, stderr=stderr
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
            _tell_reaper(f"! {self._mark}")
            self._mark = None
