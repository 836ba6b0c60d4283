"""A client's hold on a session: one question at a time, each ending in a `Result`."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress

from msgspec.structs import replace

from mmclient import contract
from mmd.agent import jobs, lifecycle
from mmd.agent.budget import Budget
from mmd.agent.client import Client, Settings
from mmd.agent.relay import RelayFailed
from mmd.agent.report import Answer, Report, Result
from mmd.agent.session import Session
from mmd.agent.tickets import Expired, Ticket
from mmd.agent.work import Work
from mmd.clock import Clock
from mmd.config.values import Limits
from mmd.errors import CutOff, LimitReached, MmError, UsageError

IDLE_SECONDS = 60
"""After this long a session's history leaves memory, until its next question."""

_Job = Callable[[Work], Awaitable[Answer]]
_Outcome = Answer | MmError | None
"""None for a question that was cancelled."""


class Seat:
    def __init__(
        self, session: Session, client: Client, settings: Settings, *, borrowed: bool = False
    ) -> None:
        """A `borrowed` session is a running agent's, lent to its own tool for `mm --ask`."""
        self.session, self.settings = session, settings
        self._client, self._borrowed = client, borrowed
        self._cancel_scope: asyncio.Timeout | None = None
        self._idle = asyncio.Event()
        self._idle.set()
        self._dozing: asyncio.TimerHandle | None = None
        self.leaving = self._closed = False
        self.vacated = asyncio.Event()
        self._opening_report = Report()

    @property
    def busy(self) -> bool:
        return not self._idle.is_set()

    @property
    def joined(self) -> bool:
        """Whether the client is a command inside a tree, rather than the user."""
        return self._borrowed or bool(self.session.lineage.chain)

    def _ticket(self) -> Ticket | None:
        return self.session.runtime.tickets.find(self.settings.env)

    async def start(self, *, resumed: bool) -> None:
        if ticket := self._ticket():
            await self._start_as_guest(ticket, resumed=resumed)
        else:
            self._opening_report = await lifecycle.start(self.session, None, resumed=resumed)
        self.session.runtime.seats[self.session.id] = self

    async def _start_as_guest(self, ticket: Ticket, *, resumed: bool) -> None:
        """Its `sessionStart` hooks end with the ticket, as its questions do."""
        ticket.guests.add(self)
        try:
            async with asyncio.timeout(None) as self._cancel_scope:
                await lifecycle.start(self.session, ticket.work, resumed=resumed)
        except TimeoutError:
            raise Expired from None
        finally:
            self._cancel_scope = None
            ticket.guests.discard(self)

    async def prompt(
        self, read: Callable[[], Awaitable[str]], outer_limits: Limits | None = None
    ) -> Result:
        """Reading the prompt is part of the turn, so that it can be cancelled."""
        if self._borrowed:
            raise UsageError("this session is for relays only")

        async def job(work: Work) -> Answer:
            return await jobs.take_prompt(work, await read(), self._ticket())

        return await self._run(job, outer_limits)

    async def ask(self, callee: str, prompt: str) -> Result:
        jobs.require_question(prompt)
        job = jobs.ask_as_guest if self._borrowed else jobs.ask_by_cli
        return await self._run(lambda work: job(work, callee, prompt))

    def cancel(self) -> None:
        if self._cancel_scope and not self._cancel_scope.expired():
            self._cancel_scope.reschedule(0)

    def leave(self) -> None:
        """The client has gone, and `close` will follow."""
        self.leaving = True
        self.cancel()

    async def interrupt(self) -> None:
        self.cancel()
        await self._idle.wait()

    async def close(self) -> None:
        if self._closed:
            return
        self.leaving = self._closed = True
        try:
            await self.interrupt()
        finally:
            if self._dozing:
                self._dozing.cancel()
            if not self._borrowed:
                await self._vacate()

    async def _vacate(self) -> None:
        try:
            ticket = None
            with suppress(Expired):
                ticket = self._ticket()
            await lifecycle.close(self.session, ticket.work if ticket else None)
        finally:
            del self.session.runtime.seats[self.session.id]
            self.vacated.set()
            self.session.runtime.heap.trim_soon()

    def require_idle(self) -> None:
        if self.busy or self.leaving:
            raise MmError(f"session {self.session.id} is busy; wait for its answer, or cancel it")

    async def _run(self, job: _Job, outer_limits: Limits | None = None) -> Result:
        self.require_idle()
        ticket = self._ticket()
        work = self._work(ticket, outer_limits)
        with ExitStack() as busy:
            self._occupy(busy, ticket)
            outcome = self._stored(await self._attempt(job, work))
        return _result(work, outcome)

    async def _attempt(self, job: _Job, work: Work) -> _Outcome:
        scope = self._cancel_scope = asyncio.timeout(None)
        try:
            async with scope:
                return await job(work)
        except Exception as error:
            if scope.when() is not None:  # whatever a cancel stirs up, the turn was cancelled
                return None
            if isinstance(error, MmError):
                return error
            raise
        finally:
            self._cancel_scope = None

    def _stored(self, outcome: _Outcome) -> _Outcome:
        """No answer is reported as finished unless the store has it."""
        try:
            if self.session.record.updated:
                self.session.journal.commit()
        except MmError as error:
            if isinstance(outcome, Answer):
                error.partial = outcome.text or ""
                return error
        return outcome

    def _work(self, ticket: Ticket | None, outer_limits: Limits | None) -> Work:
        speak = self._client.emit if self.settings.stream else None
        if ticket:
            above = replace(ticket.work, report=Report(ticket.work.report))
            if self._borrowed:
                return replace(above, clock=Clock(above.clock), speak=speak)
            return Work.start(self.session, above, speak)
        work = Work.start(self.session, None, speak)
        if outer_limits:
            depth = self.session.lineage.depth
            work = replace(work, budget=Budget("the caller", outer_limits, depth, work.budget))
        # The first question's report also lists the sessionStart hooks.
        work, self._opening_report = replace(work, report=self._opening_report), Report()
        return work

    def _occupy(self, busy: ExitStack, ticket: Ticket | None) -> None:
        if self._dozing:
            self._dozing.cancel()
        self._idle.clear()
        busy.callback(self._rest)
        if ticket:
            ticket.guests.add(self)
            busy.callback(ticket.guests.discard, self)
            if ticket.holder == "tool":
                busy.enter_context(ticket.work.clock.paused())

    def _rest(self) -> None:
        self._idle.set()
        if not self._borrowed:
            self._dozing = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._doze)

    def _doze(self) -> None:
        self.session.doze()
        self.session.runtime.heap.trim_soon()


def _result(work: Work, outcome: _Outcome) -> Result:
    report, used = work.report, work.budget.used
    if outcome is None:
        return Result(contract.INTERRUPTED, Answer(error="cancelled"), report, "cancelled", used)
    if isinstance(outcome, Answer):
        status = contract.UNAPPROVED if report.unapproved else contract.ANSWERED
        return Result(status, outcome, report, "end_turn", used)
    reasons = {CutOff: "max_tokens", LimitReached: "max_turn_requests"}
    reason = "refusal" if outcome.status == contract.REFUSED else reasons.get(type(outcome))
    context = outcome.context if isinstance(outcome, RelayFailed) else None
    failure = Answer(outcome.partial or None, str(outcome), context or None)
    return Result(outcome.status, failure, report, reason, used)
