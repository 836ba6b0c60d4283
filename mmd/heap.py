"""Hands freed memory back to the system. glibc would keep it for as long as the daemon runs."""

import asyncio
from collections.abc import Callable

SETTLE_SECONDS = 2


class Heap:
    def __init__(self, busy: Callable[[], bool]) -> None:
        self._busy = busy
        self._due = False

    def trim_soon(self) -> None:
        """A busy daemon skips it: its turns reuse the memory, and ask again when they are over."""
        if not self._due:
            self._due = True
            asyncio.get_running_loop().call_later(SETTLE_SECONDS, self._trim_if_idle)

    def _trim_if_idle(self) -> None:
        self._due = False
        if not self._busy():
            asyncio.get_running_loop().run_in_executor(None, _trim)


def _trim() -> None:
    import ctypes  # not needed for the daemon's start

    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # musl has none
        malloc_trim(ctypes.c_size_t(0))
