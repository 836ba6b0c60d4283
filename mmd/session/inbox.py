"""What the user types while a turn runs."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mmd.errors import MmError


class Superseded(MmError):
    """The user wrote again before a call had started."""

    def __init__(self) -> None:
        super().__init__("The call was not run, because the user has sent a new message.")


class Inbox:
    def __init__(self) -> None:
        self.messages: deque[str] = deque()
        self._waits: set[asyncio.Timeout] = set()

    def put(self, text: str) -> None:
        self.messages.append(text)
        for wait in self._waits:
            if not wait.expired():
                wait.reschedule(0)

    def require_empty(self) -> None:
        if self.messages:
            raise Superseded

    @asynccontextmanager
    async def interrupting(self) -> AsyncIterator[None]:
        """Cancel the block and raise `Superseded` as soon as a message arrives."""
        self.require_empty()
        try:
            async with asyncio.timeout(None) as wait:
                self._waits.add(wait)
                yield
        except TimeoutError:
            raise Superseded from None
        finally:
            self._waits.discard(wait)
