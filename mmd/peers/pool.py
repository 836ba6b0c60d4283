"""Keeps `command:` callees warm between relays."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from mmd.errors import ProcessError
from mmd.peers.process import AgentProcess, Launch

IDLE_SECONDS = 600
MAX_IDLE = 64
MAX_OPEN_CONVERSATIONS = 256
"""An agent that cannot close a conversation is started anew once it holds this many."""


class PeerPool:
    """A process serves one relay at a time, so its token, stderr and fate are that one's."""

    def __init__(self, new_token: Callable[[], str]) -> None:
        self._new_token = new_token
        self._idle: dict[AgentProcess, asyncio.TimerHandle] = {}
        self._leased: dict[AgentProcess, asyncio.Event] = {}
        self._stopping: set[asyncio.Task[None]] = set()

    def commands(self) -> list[str]:
        return sorted({process.launch.command for process in (*self._idle, *self._leased)})

    @asynccontextmanager
    async def lease(self, launch: Launch, conversation: str | None) -> AsyncIterator[AgentProcess]:
        """The process that has `conversation` open, else any like it, else one not yet started."""
        while holder := next((p for p in self._leased if conversation in p.conversations), None):
            await self._leased[holder].wait()
        fitting = [process for process in self._idle if process.usable and process.launch == launch]
        holding = [process for process in fitting if conversation in process.conversations]
        process = (holding or fitting or [AgentProcess(launch, self._new_token())])[-1]
        async with self._held(process):
            yield process

    async def set_aside(self, conversation: str) -> None:
        for process in [p for p in self._idle if conversation in p.conversations][:1]:
            async with self._held(process):
                await process.set_aside(conversation)

    @asynccontextmanager
    async def _held(self, process: AgentProcess) -> AsyncIterator[None]:
        if timer := self._idle.pop(process, None):
            timer.cancel()
        self._leased[process] = asyncio.Event()
        healthy = True
        try:
            yield
        except ProcessError:
            healthy = False
            raise
        finally:
            self._leased.pop(process).set()
            if healthy and process.usable and len(process.conversations) < MAX_OPEN_CONVERSATIONS:
                loop = asyncio.get_running_loop()
                self._idle[process] = loop.call_later(IDLE_SECONDS, self._retire, process)
                if len(self._idle) > MAX_IDLE:
                    self._retire(next(iter(self._idle)))
            else:
                self._retire(process)

    def _retire(self, process: AgentProcess) -> None:
        if timer := self._idle.pop(process, None):
            timer.cancel()
        task = asyncio.create_task(process.stop())
        self._stopping.add(task)
        task.add_done_callback(self._stopping.discard)

    async def close(self) -> None:
        for process in list(self._idle):
            self._retire(process)
        await asyncio.gather(*self._stopping)
