"""The library's asyncio form."""

import asyncio
import inspect
import socket
from collections.abc import AsyncGenerator, Awaitable, Iterable
from contextlib import suppress
from typing import Self

from mmclient.base import BaseSession, StrPath, Verdict, answered
from mmclient.contract import Disconnected, Failure, Json
from mmclient.values import Done, Event, Result
from mmclient.wire import READ_BYTES, Connection


class _Receiver(asyncio.BufferedProtocol):
    """Feeds a connection from the event loop."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._buffer = memoryview(bytearray(READ_BYTES))
        self._changed = asyncio.Event()
        self._failure: Failure | None = None

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        try:
            self._connection.feed(bytes(self._buffer[:nbytes]))
        except Failure as failure:
            self._failure = failure
        self._changed.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._failure = self._failure or Disconnected()
        self._changed.set()

    async def wait(self) -> None:
        """Wait until the daemon has sent more."""
        if self._failure:
            raise self._failure
        self._changed.clear()
        await self._changed.wait()


class AsyncSession(BaseSession[Verdict | Awaitable[Verdict]]):
    """A `Session` for asyncio. Cancelling the task that asks cancels the turn."""

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def ask(
        self, question: str, *, attachments: Iterable[StrPath] = (), literal: bool = True
    ) -> Result:
        """Return the question's result. Raise `TurnFailed` if it got no whole answer."""
        turn = self._turn(question, attachments, literal, with_events=False)
        (last,) = [event async for event in turn]
        return answered(last)

    def stream(
        self, question: str, *, attachments: Iterable[StrPath] = (), literal: bool = True
    ) -> AsyncGenerator[Event, None]:
        """Ask, and yield the events up to `Done`. Closing the generator cancels the turn."""
        return self._turn(question, attachments, literal, with_events=True)

    async def close(self) -> None:
        """End the session, and cancel its turn if one is running."""
        was_open = self._opened and not self._is_closed
        self._is_closed = True
        if not was_open:
            return
        try:
            closing = self._conversation.begin_close()
            with suppress(Disconnected):
                while closing and not self._conversation.connection.is_answered(closing):
                    await self._receiver.wait()
        finally:
            self._transport.close()

    async def _open(self) -> None:
        if not self._needs_opening():
            return
        conversation = await asyncio.to_thread(self._connect)
        taken = socket.socket(fileno=conversation.connection.hand_over().detach())
        self._transport, self._receiver = await asyncio.get_running_loop().create_unix_connection(
            lambda: _Receiver(conversation.connection), sock=taken
        )
        conversation.connection.transmit = self._transport.write
        self._opened = conversation

    async def _turn(
        self, question: str, attachments: Iterable[StrPath], literal: bool, *, with_events: bool
    ) -> AsyncGenerator[Event, None]:
        if self._is_asking:  # the loop closes a generator that was dropped, but only in a moment
            for _ in range(2):
                await asyncio.sleep(0)
        self._claim()
        try:
            await self._open()
            while self._conversation.is_busy:
                await self._receiver.wait()
            self._begin(question, attachments, literal=literal, stream=with_events)
            while not isinstance(step := self._next(with_events=with_events), Done):
                if step is None:
                    await self._receiver.wait()
                elif isinstance(step, dict):
                    await self._decide(step)
                else:
                    yield step
        finally:
            self._release()
        yield step

    async def _decide(self, request: Json) -> None:
        """Answer an approval. A coroutine is cancelled if the daemon withdraws the request."""
        verdict = self._consult(request)
        if not inspect.isawaitable(verdict):
            self._answer(request, verdict)
            return
        deciding = asyncio.ensure_future(verdict)
        watching = asyncio.create_task(self._until_withdrawn(request))
        try:
            await asyncio.wait([deciding, watching], return_when=asyncio.FIRST_COMPLETED)
        finally:
            deciding.cancel()
            watching.cancel()
        if watching.done():
            watching.result()
        else:
            self._answer(request, deciding.result())

    async def _until_withdrawn(self, request: Json) -> None:
        conversation = self._conversation
        while conversation.is_busy and request in conversation.connection.requests:
            await self._receiver.wait()
