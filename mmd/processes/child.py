"""A running child, and what the reaper is told of it."""

import asyncio
import os
import signal
import subprocess
import sys
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache

from mmclient import platform
from mmd import reaper
from mmd.processes.output import Pipe, Sink

DAEMON_MARK = os.urandom(6).hex()
"""The start of every child's mark, and of every token, of this daemon."""

_standing_orders: list[str] = []


def describe_exit(status: int) -> str:
    return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"


@cache
def running_reaper() -> subprocess.Popen[bytes]:
    # Without `site` it starts sooner and stays smaller, but has to be told where mm is.
    packages = os.path.dirname(os.path.dirname(reaper.__file__))
    program = f"import sys; sys.path.append({packages!r}); import mmd.reaper; mmd.reaper.main()"
    command = [sys.executable, "-I", "-S", "-c", program, DAEMON_MARK]
    return subprocess.Popen(
        command, 0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    )


def tell_reaper(order: str) -> None:
    orders = running_reaper().stdin
    assert orders
    try:
        orders.write(f"{order}\n".encode())
    except BrokenPipeError:  # someone killed it
        orders.close()
        running_reaper().wait()
        running_reaper.cache_clear()
        tell_reaper("\n".join([*_standing_orders, order]))


def remove_at_exit(folder: str) -> None:
    """Have a folder removed once the daemon and its children are gone, even after `kill -9`."""
    _standing_orders.append(f"x {os.fsencode(folder).hex()}")
    tell_reaper(_standing_orders[-1])


class Child(ABC):
    """A process that a `Scope` started."""

    def __init__(self, outputs: list[Pipe]) -> None:
        self.background: Sink | None = None
        """Gets what background jobs write after the child's exit, and then `b""`."""
        self.left_output_open = False
        """Whether a background job still held the child's output when the child exited."""
        self._outputs = outputs
        self._exited = asyncio.Event()
        self._status = 0

    @property
    def alive(self) -> bool:
        return not self._exited.is_set()

    @property
    @abstractmethod
    def has_job(self) -> bool:
        """After its exit, whether something that it started is still running."""

    async def wait(self) -> int:
        """Return the exit status, once the sinks have all that the child itself wrote."""
        await self._exited.wait()
        return self._status

    @abstractmethod
    def kill(self) -> None:
        """End the child and all that it started, at once."""

    @abstractmethod
    async def stop(self) -> None:
        """End the child and all that it started, after a moment to clean up."""

    def _finish(self, status: int) -> None:
        self._status = status
        self._exited.set()
        for output in self._outputs:
            self.left_output_open |= output.finish(self.background)
        self._outputs.clear()  # their callbacks lead back here


class LocalChild(Child):
    """A child of the daemon itself, in a process session of its own, with no terminal."""

    def __init__(self, process: subprocess.Popen[bytes], mark: str, outputs: list[Pipe]) -> None:
        super().__init__(outputs)
        self._process = process
        self._mark = mark
        self._descriptor = platform.open_process(process.pid)
        asyncio.get_running_loop().add_reader(self._descriptor, self._reap)
        tell_reaper(f"+ {mark} {process.pid}")

    @property
    def has_job(self) -> bool:
        try:
            os.killpg(self._process.pid, 0)
        except OSError:
            return False
        return True

    def kill(self) -> None:
        self._kill_group()
        tell_reaper(f"! {self._mark}")

    async def stop(self) -> None:
        tell_reaper(f"! {self._mark}")
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(reaper.GRACE_SECONDS):
                    await self.wait()
        finally:
            self._kill_group()

    def _kill_group(self) -> None:
        if self.alive:  # until it is reaped, its number cannot be anyone else's
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _reap(self) -> None:
        asyncio.get_running_loop().remove_reader(self._descriptor)
        os.close(self._descriptor)
        self._finish(self._process.wait())
        tell_reaper(f"{'~' if self.has_job else '-'} {self._mark}")
