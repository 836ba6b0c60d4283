"""Spans that wait for their collectors. A turn only ever appends to a queue."""

import asyncio
import importlib
from collections import deque
from contextlib import aclosing, suppress
from urllib.parse import urlsplit

import structlog

from mmd.cache import LruCache
from mmd.telemetry.settings import Destination
from mmd.telemetry.spans import TracedSpan

MAX_QUEUED_SPANS = 8192
MAX_QUEUED_CHARACTERS = 16 << 20
MAX_COLLECTORS = 16
FLUSH_SECONDS = 1
_BATCH_SPANS = 512
_BATCH_CHARACTERS = 1 << 20
_GATHER_SECONDS = 0.25
_RETRY_SECONDS = (1, 2, 4, 8, 15)
_IDLE_SECONDS = 10


class Queue:
    """The spans for one collector. When it is full, the oldest are dropped."""

    def __init__(self, destination: Destination) -> None:
        self.failure = ""
        """Why the latest attempt to reach the collector failed, if it did."""
        self._destination = destination
        self._spans: deque[TracedSpan] = deque()
        self._size = 0
        self._filled = asyncio.Event()
        self._closing = asyncio.Event()
        self._probe = asyncio.create_task(self._try_connecting())
        self._sender: asyncio.Task[None] | None = None

    def __len__(self) -> int:
        return len(self._spans)

    def put(self, traced: TracedSpan) -> None:
        self._spans.append(traced)
        self._size += traced.size
        while len(self._spans) > MAX_QUEUED_SPANS or self._size > MAX_QUEUED_CHARACTERS:
            self._take()
        self._filled.set()
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_all())

    async def close(self) -> None:
        """Send what is waiting, for a moment at most."""
        self._probe.cancel()
        self._closing.set()
        self._filled.set()
        if self._sender:
            await asyncio.wait([self._sender], timeout=FLUSH_SECONDS)
            self._sender.cancel()
            await asyncio.wait([self._sender])

    def _take(self) -> TracedSpan:
        self._size -= self._spans[0].size
        return self._spans.popleft()

    def _take_batch(self) -> list[TracedSpan]:
        batch: list[TracedSpan] = []
        size_before = self._size
        while self._spans and len(batch) < _BATCH_SPANS:
            batch.append(self._take())
            if size_before - self._size > _BATCH_CHARACTERS:
                break
        return batch

    async def _try_connecting(self) -> None:
        """Find a wrong address during the first question, while there is still someone to tell."""
        address = urlsplit(self._destination.proxy or self._destination.url)
        port = address.port or (443 if address.scheme == "https" else 80)
        try:
            _, writer = await asyncio.open_connection(address.hostname, port)
        except (OSError, ValueError):
            self._note("the connection failed")
        else:
            writer.close()

    async def _send_all(self) -> None:
        await _wait(self._closing, _GATHER_SECONDS)
        module = await asyncio.to_thread(importlib.import_module, "mmd.telemetry.transport")
        while self._spans:  # more may come while the connection closes
            async with aclosing(module.Transport(self._destination)) as transport:
                while self._spans or await self._more_came():
                    batch = self._take_batch()
                    for pause in (*_RETRY_SECONDS, 0):
                        failure, retryable = await transport.send(batch)
                        self._note(failure)
                        if not retryable or await _wait(self._closing, pause):
                            break
                    if len(self._spans) < _BATCH_SPANS:
                        await _wait(self._closing, _GATHER_SECONDS)

    async def _more_came(self) -> bool:
        self._filled.clear()
        if not self._closing.is_set() and await _wait(self._filled, _IDLE_SECONDS):
            await _wait(self._closing, _GATHER_SECONDS)
        return bool(self._spans)

    def _note(self, failure: str) -> None:
        if failure and not self.failure:
            collector = self._destination.shown
            structlog.get_logger().warning("export failed", collector=collector, cause=failure)
        self.failure = failure


class Queues:
    def __init__(self) -> None:
        self._queues = LruCache[Destination, Queue](MAX_COLLECTORS)
        self._closing: set[asyncio.Task[None]] = set()

    def of(self, destination: Destination) -> Queue:
        queue = self._queues.get(destination)
        if queue is None:
            queue = Queue(destination)
            for evicted in self._queues.put(destination, queue):
                task = asyncio.create_task(evicted.close())
                self._closing.add(task)
                task.add_done_callback(self._closing.discard)
        return queue

    async def close(self) -> None:
        await asyncio.gather(*self._closing, *(queue.close() for queue in self._queues.values()))


async def _wait(event: asyncio.Event, seconds: float) -> bool:
    """Wait until an event is set or the time is up, and return whether it is set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
