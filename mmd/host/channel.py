"""Carries a session's events and approvals to the client that is attached, if one is."""

import asyncio
from collections import deque

from mmd.errors import ToolError
from mmd.events import (
    Activity,
    CallEnded,
    CallOutput,
    CallStarted,
    Event,
    Notice,
    Progress,
    Text,
)
from mmd.session.client import Approval, ApprovalReply, Client
from mmd.tools.base import Editor

MAX_MISSED_EVENTS = 20_000
MAX_MISSED_CHARACTERS = 32 << 20


class Backlog:
    """The latest events that no client has seen."""

    def __init__(self) -> None:
        self._events: deque[Event] = deque()
        self._characters = 0
        self._dropped = 0

    def add(self, event: Event) -> None:
        if isinstance(event, Activity | Progress | CallOutput):  # of no use once they are past
            return
        self._events.append(event)
        self._characters += _size(event)
        while len(self._events) > MAX_MISSED_EVENTS or self._characters > MAX_MISSED_CHARACTERS:
            self._characters -= _size(self._events.popleft())
            self._dropped += 1

    def take(self) -> Event | None:
        """Remove and return the oldest event."""
        if dropped := self._dropped:
            self._dropped = 0
            return Notice(f"{dropped:,} earlier events were not kept; see `mmctl show`")
        if not self._events:
            return None
        self._characters -= _size(self._events[0])
        return self._events.popleft()


def _size(event: Event) -> int:
    match event:
        case Text() | Notice():
            return len(event.text)
        case CallEnded():
            return len(event.output)
        case CallStarted() if diff := event.view.diff:
            return len(diff.old or "") + len(diff.new)
    return 0


class Channel:
    """The `Client` of a session, which stays the same while real clients come and go."""

    def __init__(self, subscriber: Client) -> None:
        self.subscriber: Client | None = subscriber
        self.waiting = False
        """Whether an approval is waiting for a client to attach."""
        self._backlog = Backlog()
        self._open_calls: dict[str, CallStarted] = {}
        self._attached = asyncio.Event()
        self._asking: asyncio.Timeout | None = None

    def detach(self) -> None:
        """Keep events from now on. The next client is also told of the calls that are running."""
        self.subscriber = None
        self._attached.clear()
        for call in self._open_calls.values():
            self._backlog.add(call)
        if self._asking and not self._asking.expired():
            self._asking.reschedule(0)

    async def attach(self, subscriber: Client) -> None:
        """Send a client what it missed, and then whatever comes."""
        while event := self._backlog.take():
            subscriber.emit(event)
            await subscriber.drain()
        self.subscriber = subscriber
        self._attached.set()

    @property
    def streams(self) -> bool:
        return self.subscriber is not None and self.subscriber.streams

    def emit(self, event: Event) -> None:
        if isinstance(event, CallStarted):
            self._open_calls[event.id] = event
        elif isinstance(event, CallEnded):
            self._open_calls.pop(event.id, None)
        if self.subscriber:
            self.subscriber.emit(event)
        else:
            self._backlog.add(event)

    async def drain(self) -> None:
        if self.subscriber:
            await self.subscriber.drain()

    async def approve(self, approval: Approval) -> ApprovalReply | None:
        """Ask the attached client. If it detaches, ask the next one."""
        while True:
            if self.subscriber is None and approval.reach == "host":
                return None  # the command's connection would time out long before
            subscriber = await self._next_subscriber()
            try:
                async with asyncio.timeout(None) as self._asking:
                    return await subscriber.approve(approval)
            except TimeoutError:
                continue
            finally:
                self._asking = None

    async def _next_subscriber(self) -> Client:
        try:
            while self.subscriber is None:
                self.waiting = True
                await self._attached.wait()
        finally:
            self.waiting = False
        return self.subscriber

    # The file tools keep their editor, so they are given this one, which follows the subscriber.

    @property
    def editor(self) -> Editor | None:
        return self if self._editor else None

    @property
    def _editor(self) -> Editor | None:
        return self.subscriber.editor if self.subscriber else None

    @property
    def can_read(self) -> bool:
        return self._editor is not None and self._editor.can_read

    @property
    def can_write(self) -> bool:
        return self._editor is not None and self._editor.can_write

    async def read(self, path: str) -> str:
        return await self._require_editor().read(path)

    async def write(self, path: str, text: str) -> None:
        await self._require_editor().write(path, text)

    def _require_editor(self) -> Editor:
        if self._editor is None:
            raise ToolError("the editor has detached")
        return self._editor
