"""Runs the turns of one session that clients drive, one at a time."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from mmd.clock import Clock
from mmd.config.values import Limits
from mmd.errors import MmError, UsageError
from mmd.host import jobs
from mmd.host.channel import Channel
from mmd.host.turn import Job, Turn
from mmd.session import lifecycle
from mmd.session.budget import Budget
from mmd.session.client import Settings
from mmd.session.context import RunContext
from mmd.session.inbox import Inbox
from mmd.session.report import Answer, Report
from mmd.session.state import Session
from mmd.session.tokens import CallToken, CallTokens, TokenExpired

IDLE_SECONDS = 60
"""After this long a session's history leaves memory, until its next question."""


class SessionRunner:
    def __init__(
        self,
        session: Session,
        channel: Channel,
        settings: Settings,
        tokens: CallTokens[RunContext],
        on_unload: Callable[[], None],
        *,
        borrowed: bool = False,
    ) -> None:
        """A `borrowed` session is a running agent's, lent to its own tool for `mm --ask`."""
        self.session = session
        self.channel = channel
        self.settings = settings
        self.borrowed = borrowed
        self.turn: Turn | None = None
        """The running turn. If no client was attached at its end, it stays until one is."""
        self.detached = False
        """Whether no connection has this session open."""
        self.closing: asyncio.Task[None] | None = None
        self._tokens = tokens
        self._on_unload = on_unload
        self._unload_timer: asyncio.TimerHandle | None = None
        self._start_report = Report()

    @property
    def busy(self) -> bool:
        return self.turn is not None and not self.turn.ended

    @property
    def nested(self) -> bool:
        """Whether the client is a command inside a tree, rather than the user."""
        return self.borrowed or not self.session.is_top

    def require_idle(self) -> None:
        if self.busy or self.closing:
            raise MmError(f"session {self.session.id} is busy; wait for its answer, or cancel it")

    async def start(self, *, resumed: bool) -> None:
        """Run the `sessionStart` hooks. Those of a nested session end with its token."""
        token = self._token()
        context = self._context_under(token)
        if token is None:
            await lifecycle.start(context, resumed=resumed)
            self._start_report = context.report
            return

        async def interrupt() -> None:
            scope.reschedule(0)

        token.nested_runs.add(interrupt)
        try:
            async with asyncio.timeout(None) as scope:
                await lifecycle.start(context, resumed=resumed)
        except TimeoutError:
            raise TokenExpired from None
        finally:
            token.nested_runs.discard(interrupt)

    def prompt(
        self, read: Callable[[], Awaitable[jobs.Prompt]], outer_limits: Limits | None = None
    ) -> Turn:
        """Start a turn. Reading the prompt's files is part of it, so that it can be cancelled."""
        if self.borrowed:
            raise UsageError("this session is for relays only")

        async def job(context: RunContext) -> Answer:
            return await jobs.take_prompt(context, await read(), self._token())

        return self.run(job, outer_limits)

    def ask(self, callee: str, prompt: str) -> Turn:
        """Start a turn that is one relay, as `mm --ask` does."""
        jobs.require_question(prompt)
        job = jobs.ask_within_turn if self.borrowed else jobs.ask_by_cli
        return self.run(lambda context: job(context, callee, prompt))

    def run(self, job: Job, outer_limits: Limits | None = None) -> Turn:
        """Start a turn that does `job`."""
        self.require_idle()
        token = self._token()
        context = self._nested_context(token) if token else self._top_context(outer_limits)
        if self._unload_timer:
            self._unload_timer.cancel()
        at_end = ExitStack()
        at_end.callback(self._rest)
        if token:
            token.nested_runs.add(self.interrupt)
            at_end.callback(token.nested_runs.discard, self.interrupt)
            if token.holder == "tool":
                at_end.enter_context(token.context.clock.paused())
        self.turn = Turn(context, job, at_end.close)
        return self.turn

    def steer(self, text: str) -> bool:
        """Hand the running turn a message for its model. Return whether there is such a turn."""
        jobs.require_question(text)
        if self.turn is None or self.turn.ended or self.nested:
            return False
        self.turn.context.inbox.put(text)
        return True

    def cancel(self) -> None:
        if self.turn:
            self.turn.cancel()

    async def interrupt(self) -> None:
        """Cancel the running turn, and wait for its end."""
        if self.turn:
            self.turn.cancel()
            await self.turn.wait()

    async def close(self) -> None:
        await self.interrupt()
        self.turn = None
        if self._unload_timer:
            self._unload_timer.cancel()
        if not self.borrowed:
            token = None
            with suppress(TokenExpired):
                token = self._token()
            await lifecycle.close(self._context_under(token))

    def _token(self) -> CallToken[RunContext] | None:
        return self._tokens.find(self.settings.env)

    def _context_under(self, token: CallToken[RunContext] | None) -> RunContext:
        if token:
            return token.context.for_callee(self.session)
        return RunContext.top(self.session, self._tokens)

    def _top_context(self, outer_limits: Limits | None) -> RunContext:
        context = RunContext.top(self.session, self._tokens, self.channel)
        if outer_limits:
            budget = Budget("the caller", outer_limits, self.session.lineage.depth, context.budget)
            context = replace(context, budget=budget)
        # The first question's report also lists the sessionStart hooks.
        context = replace(context, report=self._start_report)
        self._start_report = Report()
        return context

    def _nested_context(self, token: CallToken[RunContext]) -> RunContext:
        above = replace(token.context, report=Report(token.context.report))
        if self.borrowed:
            return replace(above, clock=Clock(above.clock), stream_to=self.channel, inbox=Inbox())
        return above.for_callee(self.session, self.channel)

    def _rest(self) -> None:
        if self.channel.subscriber:
            self.turn = None
        if not self.borrowed:
            self._unload_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._unload)

    def _unload(self) -> None:
        self.session.unload_history()
        self._on_unload()
