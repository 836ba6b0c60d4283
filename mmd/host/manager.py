"""Owns the daemon's sessions: opens them for clients, keeps detached ones, and closes them."""

import asyncio
import time
from collections.abc import Sequence

from msgspec.structs import replace

from mmclient import history_file
from mmd.errors import MmError, UsageError
from mmd.heap import Heap
from mmd.host import opening
from mmd.host.channel import Channel
from mmd.host.opening import OpenRequest
from mmd.host.runner import SessionRunner
from mmd.relay.tool import relay_tools
from mmd.session.client import Client
from mmd.session.context import RunContext
from mmd.session.services import Services
from mmd.session.state import OpenSessions, Tree
from mmd.session.tokens import CallTokens
from mmd.store.records import SessionRecord

DETACHED_SECONDS = 3600
"""How long a detached session stays open after its turn. Then it is in the store alone."""


class SessionManager:
    def __init__(self) -> None:
        self.services = Services(relay_tools)
        self.open_sessions = OpenSessions()
        self.runners: dict[str, SessionRunner] = {}
        """Of the sessions that a client has opened, as opposed to callees."""
        self.tokens = CallTokens[RunContext]()
        self._heap = Heap(lambda: any(runner.busy for runner in self.runners.values()))
        self._expiries: dict[str, asyncio.Task[None]] = {}

    async def open(self, request: OpenRequest, client: Client) -> SessionRunner:
        """Open a new or a stored session, with `client` attached."""
        settings, channel = request.settings, Channel(client)
        shared = (channel, settings, self.tokens, self._heap.trim_soon)
        token = self.tokens.find(settings.env)
        if token and opening.borrows_session(token, settings):
            return SessionRunner(token.context.session, *shared, borrowed=True)
        stored = await self._stored(request.stored_id)
        before = replace(stored) if stored else None
        team = await opening.load_team(self.services.loader, request, stored)
        if token:
            session = await opening.nested_session(token, request, team, stored)
        else:
            tree = Tree(self.services, self.open_sessions, channel, settings)
            session = await opening.top_session(tree, request, team, stored)
        session.extra_servers = request.servers
        session.relays_only = settings.relay_only
        session.model_option = settings.model
        if await self._stored(request.stored_id) != before:
            raise MmError(f"session {session.id} was used by another client meanwhile; try again")
        runner = SessionRunner(session, *shared)
        await runner.start(resumed=stored is not None)
        self.runners[session.id] = runner
        if before:
            opening.notify_changes(session, before)
        return runner

    def close(self, runner: SessionRunner) -> asyncio.Task[None]:
        """Cancel the runner's turn now, and return the task that closes its session."""
        runner.cancel()
        runner.closing = runner.closing or asyncio.create_task(self._close(runner))
        return runner.closing

    async def _close(self, runner: SessionRunner) -> None:
        try:
            await runner.close()
        finally:
            if not runner.borrowed:
                self._cancel_expiry(runner)
                del self.runners[runner.session.id]
                self._heap.trim_soon()

    def detach(self, runner: SessionRunner) -> None:
        """Let a session go on without its client."""
        runner.detached = True
        if runner.channel.subscriber:
            runner.channel.detach()
        self._expiries[runner.session.id] = asyncio.create_task(self._expire(runner))

    def take_detached(self, session_id: str | None, cwd: str) -> SessionRunner | None:
        """Hand over a detached session: the one named, or else the latest in `cwd`."""
        found = [
            runner
            for runner in self.runners.values()
            if runner.detached and not runner.closing
            if session_id == runner.session.id
            or (session_id is None and runner.session.process_env.cwd == cwd)
        ]
        if not found:
            return None
        runner = max(found, key=lambda runner: runner.session.record.updated)
        runner.detached = False
        self._cancel_expiry(runner)
        return runner

    async def _expire(self, runner: SessionRunner) -> None:
        if runner.turn:
            await runner.turn.wait()
        await asyncio.sleep(DETACHED_SECONDS)
        self.close(runner)

    def _cancel_expiry(self, runner: SessionRunner) -> None:
        if expiry := self._expiries.pop(runner.session.id, None):
            expiry.cancel()

    @property
    def is_idle(self) -> bool:
        """Whether stopping the daemon would cut no work short."""
        return all(
            (runner := self.runners.get(session.journal.tree))
            and runner.detached
            and not runner.busy
            for session in self.open_sessions.values()
        )

    async def cancel(self, session_id: str) -> None:
        """Cancel any client's turn. A callee's id stands for its whole tree."""
        session = self.open_sessions.get(session_id)
        runner = self.runners.get(session.journal.tree) if session else None
        if not (runner and runner.busy):
            raise MmError(f"session {session_id} is not running")
        await runner.interrupt()

    async def remove(self, session_id: str) -> bool:
        """Remove a stored session, and return whether there was one."""
        await self._require_vacant(session_id)
        if not (record := self.services.archive.find(session_id)):
            return False
        if record.parent:
            raise UsageError(f"session {record.id} is a callee's; remove {record.tree} instead")
        await self.services.archive.remove(record.id)
        await self._remove_copies([record.id])
        return True

    async def prune(self, age_seconds: float) -> list[str]:
        """Remove the stored sessions that have been unused for a time, and return their ids."""
        before = time.time() - age_seconds
        if removed := await self.services.archive.prune(before, self.open_sessions.__contains__):
            await self._remove_copies(removed)
        return removed

    async def _remove_copies(self, sessions: Sequence[str]) -> None:
        try:
            await asyncio.to_thread(history_file.forget, set(sessions))
        except OSError as error:
            raise MmError(f"removed, but not from the terminal's history: {error}") from error
        finally:
            await asyncio.gather(
                self.services.undo.remove(sessions), self.services.database.scrub()
            )

    async def _stored(self, session_id: str | None) -> SessionRecord | None:
        if session_id is None:
            return None
        await self._require_vacant(session_id)
        return self.services.archive.session(session_id)

    async def _require_vacant(self, session_id: str) -> None:
        """A session that is closing is no obstacle, nor is a detached one whose turn is over."""
        if runner := self.runners.get(session_id):
            if runner.detached and runner.busy:
                raise MmError(
                    f"session {session_id} is still working; "
                    f"use `mm --attach {session_id}`, or `mmctl cancel {session_id}`"
                )
            if runner.closing or runner.detached:
                await asyncio.wait([self.close(runner)])
        self.open_sessions.require_unused(session_id)

    async def shut_down(self, seconds: float) -> None:
        """Close every session, waiting for `seconds` at most, and then the services."""
        if closing := [self.close(runner) for runner in self.runners.values()]:
            await asyncio.wait(closing, timeout=seconds)
        await self.services.close()
