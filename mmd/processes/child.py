"""A running child, and what the reaper is told of it."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache

from mmd import reaper
from mmd.processes.output import Pipe

DAEMON_MARK = os.urandom(6).hex()
"""Starts the mark of each child, and each token, of this daemon."""


def describe_exit(status: int) -> str:
    return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"


@cache
def running_reaper() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-I", "-S", reaper.__file__, DAEMON_MARK]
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
        tell_reaper(order)


class Child:
    """A process in a session of its own, with no terminal."""

    def __init__(self, process: subprocess.Popen[bytes], mark: str, outputs: list[Pipe]) -> None:
        self.pid = process.pid
        self._process, self._mark, self._outputs = process, mark, outputs
        self._exited = asyncio.Event()
        self._pidfd = os.pidfd_open(process.pid)
        asyncio.get_running_loop().add_reader(self._pidfd, self._reap)
        tell_reaper(f"+ {mark} {self.pid}")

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
        tell_reaper(f"! {self._mark}")

    async def stop(self) -> None:
        """End the child and all that it started, after a moment to clean up."""
        tell_reaper(f"! {self._mark}")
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
            tell_reaper(f"- {self._mark}")
        else:
            tell_reaper(f"~ {self._mark}")
