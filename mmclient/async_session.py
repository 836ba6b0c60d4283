"""The library's asyncio form."""

import asyncio
import inspect
import socket
from collections.abc import AsyncGenerator, Awaitable, Iterable
from contextlib import suppress
from typing import Self

from mmclient.base import BaseSession, StrPath, Verdict, answered
from mmclient.connection import READ_BYTES
from mmclient.failure import Disconnected
from mmclient.values import Done, Event, Json, Result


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
                    await self._receive()
        finally:
            self._writer.close()

    async def _open(self) -> None:
        if not self._needs_opening():
            return
        conversation = await asyncio.to_thread(self._connect)
        taken = socket.socket(fileno=conversation.connection.socket.detach())
        self._reader, self._writer = await asyncio.open_unix_connection(sock=taken)
        conversation.connection.transmit = self._writer.write
        self._opened = conversation

    async def _receive(self) -> None:
        try:
            data = await self._reader.read(READ_BYTES)
        except ConnectionError:
            data = b""
        self._conversation.connection.feed(data)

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
                await self._receive()
            self._begin(question, attachments, literal)
            while not isinstance(step := self._next(with_events=with_events), Done):
                if step is None:
                    await self._receive()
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
            await asyncio.wait([watching])  # only one task may read at a time
        if not watching.cancelled():
            watching.result()
        else:
            self._answer(request, deciding.result())

    async def _until_withdrawn(self, request: Json) -> None:
        conversation = self._conversation
        while conversation.is_busy and request in conversation.connection.requests:
            await self._receive()
