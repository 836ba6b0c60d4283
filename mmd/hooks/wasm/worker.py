"""Send jobs to one worker process, and collect its output."""

import asyncio
import os
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import BinaryIO

import msgspec

from mmclient import platform
from mmd.errors import ProcessError
from mmd.hooks.reply import MAX_REPLY_BYTES, Finished, out_of_memory, show_size, timed_out
from mmd.hooks.wasm.cache import MachineCode
from mmd.hooks.wasm.fork_server import ForkServer
from mmd.hooks.wasm.protocol import DONE, MAX_PACKET_BYTES, Job
from mmd.processes import Sink, Tail

SLOW_SECONDS = 0.005
MAX_OUTPUT_BYTES = MAX_REPLY_BYTES
"""For stdout and stderr together."""
_UNTHROTTLED_BYTES = 1 << 20
"""Output that outgrows the input by this much is read with pauses, to spare other sessions."""
_PAUSE_SECONDS = 0.001
_PIPE_BYTES = 1 << 16  # what a pipe holds, so one read empties it

# Go says this when it is refused a large block, and then buries it under a long trace.
_GO_OUT_OF_MEMORY = b"runtime: out of memory"

_encode = msgspec.msgpack.Encoder().encode


class Worker:
    """Runs one job at a time. Whatever cuts a job short ends the process."""

    def __init__(self, fork_server: ForkServer, on_slow: Callable[[], None]) -> None:
        self.alive = True
        self.slow = False
        self._on_slow = on_slow
        self._loop = asyncio.get_running_loop()
        self._outcome: asyncio.Future[bytes] = self._loop.create_future()
        self._timer: asyncio.TimerHandle
        self._stdout: list[bytes] = []
        self._stderr = Tail()
        self._printed = 0
        self._unthrottled = _UNTHROTTLED_BYTES
        self._out_of_memory = False
        self._pidfd: int | None = None
        with ExitStack() as ours, ExitStack() as theirs:
            self._socket, peer = socket.socketpair(type=socket.SOCK_SEQPACKET)
            ours.enter_context(self._socket)
            theirs.enter_context(peer)
            self._input = platform.memory_file("input")
            ours.callback(os.close, self._input)
            self._drain_stdout, stdout = self._pipe(self._stdout.append, ours, theirs)
            self._drain_stderr, stderr = self._pipe(self._note_stderr, ours, theirs)
            fork_server.fork([peer.fileno(), self._input, stdout, stderr])
            self._socket.setblocking(False)
            self._loop.add_reader(self._socket, self._receive)
            ours.callback(self._loop.remove_reader, self._socket)
            self._resources = ours.pop_all()

    async def started(self, timeout: float) -> None:
        self._timer = self._loop.call_later(timeout, self._time_out, timeout)
        await self._result()

    async def run(self, job: Job, code: MachineCode, stdin: bytes, timeout: float) -> Finished:
        """Run one job, and return what the module printed. Raises `ProcessError`."""
        if not self.alive:
            raise ProcessError("lost its worker")
        self._outcome = self._loop.create_future()
        try:
            os.pwrite(self._input, stdin, 0)
            socket.send_fds(self._socket, [_encode(job)], [code.descriptor])
        except OSError as error:
            self.kill(f"could not start: {error.strerror}")
        self._timer = self._loop.call_later(min(SLOW_SECONDS, timeout), self._mark_slow, timeout)
        self._out_of_memory = False
        self._unthrottled = len(stdin) + _UNTHROTTLED_BYTES
        try:
            return await self._result()
        except ProcessError as error:
            if self._out_of_memory:
                raise ProcessError(out_of_memory(job.spec.memory), error.stderr) from error
            raise

    def kill(self, cause: str = "was stopped") -> None:
        if self.alive:
            self.alive = False
            if self._pidfd is not None:  # else it will find its socket closed
                with suppress(ProcessLookupError):
                    platform.signal_process(self._pidfd, signal.SIGKILL)
                os.close(self._pidfd)
            self._resources.close()
        if not self._outcome.done():
            self._outcome.set_result(cause.encode())

    async def _result(self) -> Finished:
        try:
            outcome = await self._outcome
        except asyncio.CancelledError:
            self.kill()
            raise
        finally:
            self._timer.cancel()
            self.slow = False
        stdout = b"".join(self._stdout if outcome == DONE else ())
        stderr = self._stderr
        self._stdout.clear()
        self._stderr = Tail()
        self._printed = 0
        if self.alive:
            os.ftruncate(self._input, 0)
        if outcome != DONE:
            raise ProcessError(outcome.decode(), str(stderr))
        return Finished(0, stdout, str(stderr))

    def _mark_slow(self, timeout: float) -> None:
        self._timer = self._loop.call_later(timeout - SLOW_SECONDS, self._time_out, timeout)
        if self._is_running():
            self.slow = True
            self._on_slow()

    def _time_out(self, timeout: float) -> None:
        if self._is_running():
            self.kill(timed_out(timeout))

    def _is_running(self) -> bool:
        if not self._outcome.done():
            self._receive()  # the daemon may be the one that is late
        return not self._outcome.done()

    def _receive(self) -> None:
        try:
            outcome, attached, _, _ = socket.recv_fds(self._socket, MAX_PACKET_BYTES, 1)
        except BlockingIOError:
            return
        except ConnectionError:
            outcome, attached = b"", []
        if attached:
            (self._pidfd,) = attached
        self._drain_stdout()
        self._drain_stderr()
        if not outcome:
            self.kill("lost its worker, which crashed or was killed")
        elif not self._outcome.done():
            self._outcome.set_result(outcome)

    def _note_stderr(self, chunk: bytes) -> None:
        self._stderr(chunk)
        self._out_of_memory |= _GO_OUT_OF_MEMORY in chunk

    def _pipe(
        self, sink: Sink, ours: ExitStack, theirs: ExitStack
    ) -> tuple[Callable[[], None], int]:
        """Open a pipe. Return a function that empties it into `sink`, and its writing end."""
        reading, writing = os.pipe()
        theirs.callback(os.close, writing)
        pipe: BinaryIO = ours.enter_context(open(reading, "rb", buffering=0))  # noqa: SIM115
        os.set_blocking(reading, False)

        def drain() -> None:
            if self.alive and (chunk := pipe.read(_PIPE_BYTES)):
                sink(chunk)
                self._printed += len(chunk)
                if self._printed > MAX_OUTPUT_BYTES:
                    self.kill(f"printed more than {show_size(MAX_OUTPUT_BYTES)}")
                elif self._printed > self._unthrottled:
                    self._loop.remove_reader(reading)
                    self._loop.call_later(_PAUSE_SECONDS, listen)

        def listen() -> None:
            if self.alive:
                self._loop.add_reader(reading, drain)

        listen()
        ours.callback(self._loop.remove_reader, reading)
        return drain, writing
