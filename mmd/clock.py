"""Time limits that stop counting while someone else is being waited for."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)


class Clock:
    """A countdown that can be paused. `parent` is the clock of the work around this one."""

    def __init__(self, parent: "Clock | None" = None) -> None:
        self._parent = parent
        self._pauses = 0
        self._timeout: asyncio.Timeout | None = None
        self._left: float | None = None

    def limit(self, seconds: float | None) -> AbstractAsyncContextManager[None]:
        """Cancel the body and raise `TimeoutError` once it has run for `seconds`."""
        return nullcontext() if seconds is None else self._limit(seconds)

    @asynccontextmanager
    async def _limit(self, seconds: float) -> AsyncIterator[None]:
        self._left = seconds
        try:
            async with asyncio.timeout(None if self._pauses else seconds) as self._timeout:
                yield
        finally:
            self._timeout = None

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        self._reschedule()
        try:
            yield
        finally:
            self._pauses -= 1
            self._reschedule()

    @contextmanager
    def all_paused(self) -> Iterator[None]:
        """Pause this clock and every clock around it."""
        with ExitStack() as pauses:
            clock: Clock | None = self
            while clock:
                pauses.enter_context(clock.paused())
                clock = clock._parent
            yield

    def _reschedule(self) -> None:
        if self._timeout is None or self._timeout.expired() or self._left is None:
            return
        now = asyncio.get_running_loop().time()
        if (deadline := self._timeout.when()) is not None:
            self._left = deadline - now
        self._timeout.reschedule(None if self._pauses else now + self._left)
