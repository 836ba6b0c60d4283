"""Hands freed memory back to the system. glibc would keep it for as long as the daemon runs."""

import asyncio
from collections.abc import Callable

from mmclient import platform

SETTLE_SECONDS = 2


class Heap:
    def __init__(self, busy: Callable[[], bool]) -> None:
        self._busy = busy
        self._due = False

    def trim_soon(self) -> None:
        """Trim in a moment, unless the daemon is busy then: each turn asks again when it ends."""
        if not self._due:
            self._due = True
            asyncio.get_running_loop().call_later(SETTLE_SECONDS, self._trim_if_idle)

    def _trim_if_idle(self) -> None:
        self._due = False
        if not self._busy():
            asyncio.get_running_loop().run_in_executor(None, platform.trim_heap)
