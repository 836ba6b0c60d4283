"""One turn of a `command:` callee: its words, its calls, its approvals and its cost."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mmclient.contract import MAX_MESSAGE_BYTES
from mmd.agent.approvals import Declined, ask_user
from mmd.agent.client import Approval
from mmd.agent.session import excerpt
from mmd.agent.work import Work
from mmd.config.values import AllowRule, Callee
from mmd.errors import CutOff, MmError, Refused
from mmd.events import Activity, CallEnded, CallRunning, CallStarted, Text, Thought
from mmd.messages import Usage, estimate_tokens
from mmd.peers.wire import CallReport, Ending, Petition
from mmd.store.records import Span

MAX_OPEN_CALLS = 1024
"""Past this, the oldest call that never ended is taken for abandoned."""


class _OpenCall(Struct):
    span: Span
    report: CallReport

    @property
    def id(self) -> str:
        return f"call-{self.span.number}"


class Visit:
    def __init__(self, work: Work, callee: Callee) -> None:
        self.work, self.callee = work, callee
        self._chain = (*work.session.chain, callee.name)
        self._words: list[str] = []
        self._characters = 0
        self._starts_over = False
        self._calls: dict[str, _OpenCall] = {}
        self._ending = Ending()
        self._estimate = Usage(estimated=True)
        self._is_mm = False
        self._objection: MmError | None = None
        self._doing("working")

    @property
    def answer(self) -> str:
        return self._ending.answer or "".join(self._words)

    @asynccontextmanager
    async def metered(self, prompt: str, *, is_mm: bool, joined: bool) -> AsyncIterator[None]:
        """Count the turn however it ends. An mm that has `joined` this tree counts for itself."""
        budget, self._is_mm = self.work.budget, is_mm
        budget.start_request(is_step=not is_mm)  # an mm tells its steps
        self._estimate += Usage(estimate_tokens(prompt))
        try:
            async with asyncio.timeout(None) as self._patience:
                yield
        except TimeoutError:
            assert self._objection
            raise self._objection from None
        finally:
            if not joined:
                self.work.count(self.callee.name, self._ending.usage or self._estimate)
                budget.spend(0, self._ending.steps, self._ending.relays)

    def hear(self, text: str) -> None:
        if self._starts_over:  # what it said before a call was not its answer
            self._words, self._starts_over = [], False
        self._characters += len(text)
        if self._characters > MAX_MESSAGE_BYTES:
            self._stop(MmError(f"said more than {MAX_MESSAGE_BYTES:,} characters"))
            return
        self._estimate += Usage(0, estimate_tokens(text))
        self._words.append(text)
        self.work.emit(Text(text))

    def overhear(self, thought: str) -> None:
        self._estimate += Usage(0, estimate_tokens(thought))
        self.work.emit(Thought(thought))

    def notice(self, text: str) -> None:
        self.work.session.notify(f"{self.callee.name}: {text}")

    def call(self, report: CallReport) -> None:
        if report.title is None and report.tool_call_id not in self._calls:
            return
        call = self._track(report)
        if report.status in ("completed", "failed"):
            self._end(report.tool_call_id, "ok" if report.status == "completed" else "failed")
            return
        if report.status == "in_progress":
            self.work.emit(CallRunning(call.id))
        self._doing(call.span.detail)

    async def permit(self, report: CallReport, petition: Petition) -> tuple[bool, str]:
        approval, tree = self._approval(self._track(report), petition), self.work.session.tree
        digest = hashlib.sha256(msgspec.json.encode([approval.chain[-1], approval.view]))
        rule, granted = (
            AllowRule(approval.tool, digest.hexdigest()),
            tree.granted[self.callee.command],
        )
        if approval.demand is None and (tree.settings.yolo or rule in granted):
            return True, ""
        try:
            if (await ask_user(self.work, approval)).for_session and approval.covers:
                granted.append(rule)
        except Declined as refusal:
            self._end(report.tool_call_id, "declined")
            return False, refusal.reason
        finally:
            self.work.doing(f"asking {self.callee.name}")
        return True, ""

    def end(self, ending: Ending) -> None:
        self._ending = ending if self._is_mm else Ending(ending.stop_reason, tokens=ending.tokens)

    def conclude(self) -> str:
        reason, error = self._ending.stop_reason, self._ending.error
        if reason == "refusal":
            raise Refused(error or "refused to answer")
        if reason != "end_turn":
            raise CutOff(error or f"stopped early ({excerpt(str(reason))})", self.answer)
        if not self.answer.strip():
            raise MmError("gave an empty answer")
        return self.answer

    def leave(self) -> None:
        for call_id in list(self._calls):
            self._close(self._calls.pop(call_id), "cancelled")
        self._doing(None)

    def _approval(self, call: _OpenCall, petition: Petition) -> Approval:
        """All that the callee has said of the call. Another mm also names its chain and tool."""
        view = call.report.view
        remarks = (remark for remark in call.report.remarks if remark not in view.title)
        return Approval(
            call.id,
            (*self._chain, *petition.chain[1:]),
            petition.tool or ("a tool" if view.kind == "other" else f"its {view.kind} tool"),
            replace(view, title=petition.title or "\n".join((view.title, *remarks))),
            petition.reason,
            "this very call" if petition.reason is None else None,
        )

    def _track(self, report: CallReport) -> _OpenCall:
        if call := self._calls.get(report.tool_call_id):
            call.report = report.after(call.report)
            call.span.detail = excerpt(call.report.view.title)
            return call
        if len(self._calls) >= MAX_OPEN_CALLS:
            self._end(next(iter(self._calls)), "cancelled")
        view = report.view
        span = self.work.new_span("tool", view.kind, view.title)
        span.agent = self.callee.name
        call = self._calls[report.tool_call_id] = _OpenCall(span, report)
        self._starts_over = True
        self.work.emit(CallStarted(call.id, self._chain, view))
        return call

    def _end(self, call_id: str, outcome: str) -> None:
        """The callee's next move is a request to its model, so the budget is checked here."""
        if (call := self._calls.pop(call_id, None)) is None:
            return
        self._estimate += Usage(estimate_tokens(msgspec.json.encode(call.report).decode()))
        self._close(call, outcome)
        self._doing("working")
        try:
            self.work.session.journal.commit()
            self.work.budget.require_tokens(0 if self._is_mm else self._estimate.total)
        except MmError as error:
            self._stop(error)

    def _close(self, call: _OpenCall, outcome: str) -> None:
        self.work.end_span(call.span, outcome)
        self.work.emit(CallEnded(call.id, failed=outcome != "ok"))

    def _stop(self, objection: MmError) -> None:
        if self._objection is None:
            self._objection = objection
            self._patience.reschedule(0)

    def _doing(self, what: str | None) -> None:
        self.work.emit(Activity(f"relay-{self.work.span.number}", self._chain, what))
