"""A mapping that forgets its least recently used entries."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class LruCache(Generic[K, V]):
    """Holds up to `capacity` entries, whose sizes add up to `max_size` at most."""

    def __init__(
        self,
        capacity: int,
        max_size: float = float("inf"),
        size_of: Callable[[V], int] = lambda _: 0,
    ) -> None:
        self._capacity, self._max_size, self._size_of = capacity, max_size, size_of
        self._entries: dict[K, V] = {}
        self._size = 0

    def __iter__(self) -> Iterator[K]:
        return iter(self._entries)

    def values(self) -> list[V]:
        return list(self._entries.values())

    def get(self, key: K) -> V | None:
        """Return the entry, and mark it as the most recently used."""
        if (value := self._entries.pop(key, None)) is not None:
            self._entries[key] = value
        return value

    def put(self, key: K, value: V) -> list[V]:
        """Add an entry, and return those that were evicted to make room. The new one stays."""
        self.pop(key)
        self._entries[key] = value
        self._size += self._size_of(value)
        evicted = []
        while len(self._entries) > 1 and (
            len(self._entries) > self._capacity or self._size > self._max_size
        ):
            oldest = next(iter(self._entries))
            evicted.append(self._entries[oldest])
            self.pop(oldest)
        return evicted

    def pop(self, key: K) -> V | None:
        if (value := self._entries.pop(key, None)) is not None:
            self._size -= self._size_of(value)
        return value
