"""A turn as a task of the daemon's own, which no client has to stay for."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec import Struct

from mmclient import contract
from mmd.errors import CutOff, LimitReached, MmError
from mmd.relay.relay import RelayFailed
from mmd.session.context import RunContext
from mmd.session.report import Answer, Report

Job = Callable[[RunContext], Awaitable[Answer]]


class Result(Struct, frozen=True):
    """How a turn ended."""

    status: int
    answer: Answer
    stop_reason: str | None
    """In ACP's terms; None for a failure that it has no word for."""
    error_kind: str | None = None
    report: Report | None = None
    used: dict[str, float] = {}
    """How much of each limit."""
    unsent: tuple[str, ...] = ()
    """What the user typed during the turn, and the model never got."""


class Turn:
    def __init__(self, context: RunContext, job: Job, on_end: Callable[[], None]) -> None:
        self.context = context
        self._cancelled = self._working = False
        self.ended = False
        self.task = asyncio.create_task(self._run(job, on_end))

    def cancel(self) -> None:
        """Cancel the job, and with it every request, command, hook and callee below."""
        if self._working and not self._cancelled:
            self.task.cancel()
        self._cancelled = True

    async def _run(self, job: Job, on_end: Callable[[], None]) -> Result:
        try:
            return self._result(await self._outcome(job))
        finally:
            self.ended = True
            on_end()

    async def _outcome(self, job: Job) -> Answer | MmError | None:
        """Return the job's answer or its failure, or None if it was cancelled."""
        if self._cancelled:
            return None
        self._working = True
        try:
            return await self._answer_and_store(job)
        except (Exception, asyncio.CancelledError) as error:
            if self.context.session.record.updated:
                self.context.session.journal.try_commit()
            if self._cancelled:  # whatever a cancel stirs up, the turn was cancelled
                return None
            if isinstance(error, MmError):
                return error
            raise
        finally:
            self._working = False

    async def _answer_and_store(self, job: Job) -> Answer:
        """No answer is reported as finished unless the store has it."""
        answer, session = await job(self.context), self.context.session
        try:
            if session.record.updated:
                await session.journal.commit_with_others()
        except MmError as error:
            error.partial = answer.text or ""
            raise
        return answer

    def _result(self, outcome: Answer | MmError | None) -> Result:
        context = self.context
        done = (context.report, context.budget.used, tuple(context.inbox.messages))
        if outcome is None:
            cancelled = Answer(error="cancelled")
            return Result(contract.INTERRUPTED, cancelled, "cancelled", "cancelled", *done)
        if isinstance(outcome, Answer):
            status = contract.UNAPPROVED if context.report.unapproved else contract.ANSWERED
            return Result(status, outcome, "end_turn", None, *done)
        added = outcome.hook_context if isinstance(outcome, RelayFailed) else None
        failure = Answer(outcome.partial or None, str(outcome), added or None)
        return Result(outcome.status, failure, self._stop_reason(outcome), outcome.kind, *done)

    def _stop_reason(self, error: MmError) -> str | None:
        if error.status == contract.REFUSED:
            # To an editor, `refusal` says that the turn is no part of the conversation.
            return "refusal" if self.context.session.history.was_taken_back else "end_turn"
        return {CutOff: "max_tokens", LimitReached: "max_turn_requests"}.get(type(error))

    async def wait(self) -> None:
        """Wait for the end of the turn. Cancelling this wait leaves the turn running."""
        await asyncio.wait([self.task])
