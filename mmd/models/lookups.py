"""Answers that are slow to get, shared between sessions for a while."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from mmd.cache import LruCache

REMEMBER_SECONDS = 600
"""The daemon runs for weeks, while a server or an account can change."""
_CAPACITY = 256

V = TypeVar("V")


class SharedLookups(Generic[V]):
    def __init__(self) -> None:
        self._answers: LruCache[Hashable, tuple[float, V]] = LruCache(_CAPACITY)
        self._under_way: dict[Hashable, asyncio.Event] = {}

    async def get(self, key: Hashable, look_up: Callable[[], Awaitable[V]]) -> V:
        """Return a recent answer, or look it up. One session does that while the others wait."""
        while under_way := self._under_way.get(key):
            await under_way.wait()
        if (known := self._answers.get(key)) and known[0] > time.monotonic():
            return known[1]
        self._under_way[key] = asyncio.Event()
        try:
            answer = await look_up()
            self.put(key, answer)
        finally:
            self._under_way.pop(key).set()
        return answer

    def put(self, key: Hashable, answer: V) -> None:
        self._answers.put(key, (time.monotonic() + REMEMBER_SECONDS, answer))

    def discard(self, key: Hashable, answer: V) -> None:
        """Forget an answer that proved wrong, unless another session has replaced it already."""
        if (known := self._answers.get(key)) and known[1] == answer:
            self._answers.pop(key)
