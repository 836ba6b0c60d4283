"""The context sizes that servers have told of, shared between sessions."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable

REMEMBER_SECONDS = 600
"""A server may be started again with another size, while the daemon runs for weeks."""
_MAX_MODELS = 256


class Windows:
    def __init__(self) -> None:
        self._sizes: dict[Hashable, tuple[float, int | None]] = {}
        self._asking: dict[Hashable, asyncio.Event] = {}

    def note(self, model: Hashable, size: int | None) -> None:
        if len(self._sizes) >= _MAX_MODELS:
            self._sizes.clear()
        self._sizes[model] = time.monotonic() + REMEMBER_SECONDS, size

    async def get(self, model: Hashable, ask: Callable[[], Awaitable[int | None]]) -> int | None:
        """One session asks while the others wait. A server that does not tell is remembered too."""
        while asking := self._asking.get(model):
            await asking.wait()
        expiry, size = self._sizes.get(model, (0.0, None))
        if expiry <= time.monotonic():
            self._asking[model] = asyncio.Event()
            try:
                self.note(model, size := await ask())
            finally:
                self._asking.pop(model).set()
        return size
