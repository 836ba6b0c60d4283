"""Keeps `command:` callees warm between relays."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager

from mmd.peers.process import AgentProcess, Launch, MemoryKey

IDLE_SECONDS = 600
MAX_IDLE = 64
"""Besides those that hold the conversation of an open session."""
MAX_UNCLOSED_CONVERSATIONS = 256
"""An agent that cannot close a conversation is started anew once it has had this many."""


class PeerPool:
    """A process serves one relay at a time, so its token, stderr and failure belong to that relay.

    One that holds a remembered conversation is reserved for it until `release`.
    """

    def __init__(self, new_token: Callable[[], str]) -> None:
        self._new_token = new_token
        self._idle: dict[AgentProcess, asyncio.TimerHandle] = {}
        self._busy: dict[AgentProcess, asyncio.Event] = {}
        self._tidying: set[AgentProcess] = set()
        self._reserved: dict[MemoryKey, AgentProcess] = {}
        self._chores: set[asyncio.Task[None]] = set()

    def commands(self) -> list[str]:
        running = (process for process in (*self._idle, *self._busy) if process.usable)
        return sorted({process.launch.command for process in running})

    @asynccontextmanager
    async def lease(
        self, launch: Launch, memory_key: MemoryKey | None
    ) -> AsyncIterator[AgentProcess]:
        """Lend the process that holds the conversation, else a free one, else one to start."""
        while awaited := self._worth_waiting_for(launch, memory_key):
            await self._busy[awaited].wait()
        process = self._choose(launch, memory_key)
        self._take(process)
        try:
            yield process
        finally:
            if memory_key and memory_key in process.kept:
                self._reserved[memory_key] = process
            self._give_back(process)

    def release(self, memory_key: MemoryKey) -> None:
        """Let other relays have the process that `memory_key` has reserved."""
        process = self._reserved.pop(memory_key, None)
        if process and process in self._idle:
            self._take(process)
            self._tidying.add(process)
            self._in_background(self._tidy(process, memory_key))

    async def close(self) -> None:
        while self._idle or self._chores:
            for process in list(self._idle):
                self._retire(process)
            await asyncio.wait(self._chores)

    def _worth_waiting_for(
        self, launch: Launch, memory_key: MemoryKey | None
    ) -> AgentProcess | None:
        for process in self._busy:
            will_suit = memory_key in process.kept or process in self._tidying
            if will_suit and process.launch == launch:
                return process
        return None

    def _choose(self, launch: Launch, memory_key: MemoryKey | None) -> AgentProcess:
        fitting = [process for process in self._idle if process.usable and process.launch == launch]
        holding = [process for process in fitting if memory_key in process.kept]
        free = [process for process in fitting if not self._is_reserved(process)]
        return (holding or free or [AgentProcess(launch, self._new_token())])[-1]

    def _is_reserved(self, process: AgentProcess) -> bool:
        return process.usable and any(self._reserved.get(k) is process for k in process.kept)

    async def _tidy(self, process: AgentProcess, memory_key: MemoryKey) -> None:
        try:
            await process.set_aside(memory_key)
        finally:
            self._tidying.discard(process)
            self._give_back(process)

    def _take(self, process: AgentProcess) -> None:
        if timer := self._idle.pop(process, None):
            timer.cancel()
        self._busy[process] = asyncio.Event()

    def _give_back(self, process: AgentProcess) -> None:
        self._busy.pop(process).set()
        worn = process.unclosed >= MAX_UNCLOSED_CONVERSATIONS and not self._is_reserved(process)
        if worn or not process.usable:
            self._retire(process)
            return
        self._idle[process] = asyncio.get_running_loop().call_later(
            IDLE_SECONDS, self._expire, process
        )
        if len(self._idle) > MAX_IDLE:
            spare = [process for process in self._idle if not self._is_reserved(process)]
            if len(spare) > MAX_IDLE:
                self._retire(spare[0])

    def _expire(self, process: AgentProcess) -> None:
        """Stop an idle process, unless a conversation would be lost. `release` times it anew."""
        if process.can_reopen or not self._is_reserved(process):
            self._retire(process)

    def _retire(self, process: AgentProcess) -> None:
        if timer := self._idle.pop(process, None):
            timer.cancel()
        self._in_background(process.stop())

    def _in_background(self, chore: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
