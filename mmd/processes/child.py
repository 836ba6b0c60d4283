"""A running child, and what the reaper is told of it."""

import asyncio
import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache

from mmclient import platform
from mmd import reaper
from mmd.processes.output import Pipe, Sink

DAEMON_MARK = os.urandom(6).hex()
"""Starts the mark of each child, and each token, of this daemon."""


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
        tell_reaper(order)


class Child:
    """A process in a session of its own, with no terminal."""

    def __init__(
        self,
        process: subprocess.Popen[bytes],
        mark: str,
        outputs: list[Pipe],
        background: Sink | None,
    ) -> None:
        self.pid = process.pid
        self.left_output_open = False
        """Whether a background job still held the child's output when the child exited."""
        self._process = process
        self._mark = mark
        self._outputs = outputs
        self._background = background
        self._exited = asyncio.Event()
        self._pidfd = platform.open_process(process.pid)
        asyncio.get_running_loop().add_reader(self._pidfd, self._reap)
        tell_reaper(f"+ {mark} {self.pid}")

    @property
    def alive(self) -> bool:
        return not self._exited.is_set()

    async def wait(self) -> int:
        """Return the exit status, once the sinks have all that the child itself wrote."""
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
            output.finish(self._background)
            self.left_output_open |= output.is_open
        self._outputs.clear()  # their callbacks lead back here
        self._process.wait()
        self._exited.set()
        try:
            os.killpg(self.pid, 0)
        except OSError:
            tell_reaper(f"- {self._mark}")
        else:
            tell_reaper(f"~ {self._mark}")
