"""One turn of a `command:` callee: its words, its calls, its approvals and its cost."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mmclient.contract import MAX_MESSAGE_BYTES, REFUSED
from mmd.config.values import Callee
from mmd.errors import CutOff, MmError, Refused
from mmd.events import Activity, CallAudit, CallEnded, CallRunning, CallStarted, Text, Thought
from mmd.messages import Usage, estimate_tokens, excerpt
from mmd.peers.wire import CallReport, PermissionMeta, TurnEnding, as_object
from mmd.policy.call import Reach
from mmd.policy.decision import Grant
from mmd.session.client import Approval
from mmd.session.context import RunContext
from mmd.store.records import Span
from mmd.turn.approvals import Declined, ask_user

MAX_OPEN_CALLS = 1024
"""Past this, the oldest call that never ended is taken for abandoned."""
_WARNED_REACHES: dict[str | None, Reach] = {"outside": "outside", "unconfined": "unconfined"}
"""The user is warned of these. A callee's word that a call stays inside a sandbox is not taken."""


class _OpenCall(Struct):
    span: Span
    report: CallReport

    @property
    def id(self) -> str:
        return f"call-{self.span.number}"


class AcpTurn:
    def __init__(self, context: RunContext, callee: Callee) -> None:
        self.context = context
        self.callee = callee
        self._chain = (*context.session.chain, callee.name)
        self._words: list[str] = []
        self._characters = 0
        self._starts_over = False
        self._calls: dict[str, _OpenCall] = {}
        self._ending = TurnEnding()
        self._estimate = Usage(estimated=True)
        self._is_mm = False
        self._failure: MmError | None = None
        self._doing("working")

    @property
    def answer(self) -> str:
        return self._ending.answer or "".join(self._words)

    @asynccontextmanager
    async def metered(self, prompt: str, *, is_mm: bool, joined: bool) -> AsyncIterator[None]:
        """Count the turn however it ends. An mm that has `joined` this tree counts for itself."""
        budget = self.context.budget
        self._is_mm = is_mm
        self._estimate += Usage(estimate_tokens(prompt))
        # An mm reports its own steps. Another agent's whole turn counts as one.
        async with budget.request(self._estimate.total, is_step=not is_mm):
            try:
                async with asyncio.timeout(None) as self._cancel_scope:
                    yield
            except TimeoutError:
                assert self._failure
                raise self._failure from None
            finally:
                if not joined:
                    self.context.count(self.callee.name, self._ending.usage or self._estimate)
                    budget.count("steps", self._ending.steps)
                    budget.count("relays", self._ending.relays)

    def on_text(self, text: str) -> None:
        if self._starts_over:  # what it said before a call was not its answer
            self._words = []
            self._starts_over = False
        self._characters += len(text)
        if self._characters > MAX_MESSAGE_BYTES:
            self._stop(MmError(f"said more than {MAX_MESSAGE_BYTES:,} characters"))
            return
        self._estimate += Usage(0, estimate_tokens(text))
        self._words.append(text)
        self.context.emit(Text(text))

    def on_thought(self, thought: str) -> None:
        self._estimate += Usage(0, estimate_tokens(thought))
        self.context.emit(Thought(thought))

    def on_notice(self, text: str) -> None:
        self.context.session.notify(f"{self.callee.name}: {text}")

    def on_call(self, report: CallReport) -> None:
        if report.title is None and report.tool_call_id not in self._calls:
            return
        call = self._track(report)
        if report.status in ("completed", "failed"):
            self._end(report.tool_call_id, "ok" if report.status == "completed" else "failed")
            return
        if report.status == "in_progress":
            self.context.emit(CallRunning(call.id))
        self._doing(call.span.detail)

    async def permit(self, report: CallReport, meta: PermissionMeta) -> tuple[bool, str]:
        approval = self._approval(self._track(report), meta)
        tree = self.context.session.tree
        digest = hashlib.sha256(msgspec.json.encode([approval.chain[-1], approval.view]))
        grant = Grant("this very call", (self.callee.command, approval.tool, digest.hexdigest()))
        if approval.demand is None and (tree.settings.yolo or grant in tree.grants):
            return True, ""
        try:
            if (await ask_user(self.context, approval)).choice == "session" and approval.covers:
                tree.grants.add(grant)
        except Declined as refusal:
            self._end(report.tool_call_id, "declined")
            return False, refusal.reason
        finally:
            self.context.doing(f"asking {self.callee.name}")
        return True, ""

    def on_end(self, ending: TurnEnding) -> None:
        self._ending = (
            ending if self._is_mm else TurnEnding(ending.stop_reason, tokens=ending.tokens)
        )

    def conclude(self) -> str:
        """Return the answer, or raise what kept the callee from giving one."""
        reason, error = self._ending.stop_reason, self._ending.error
        if reason == "refusal" or self._ending.status == REFUSED:
            raise Refused(error or "refused to answer")
        if reason != "end_turn":
            raise CutOff(error or f"stopped early ({excerpt(str(reason))})", self.answer)
        if not self.answer.strip():
            raise MmError("gave an empty answer")
        return self.answer

    def close(self) -> None:
        for call_id in list(self._calls):
            self._close(self._calls.pop(call_id), "cancelled")
        self._doing(None)

    def _approval(self, call: _OpenCall, meta: PermissionMeta) -> Approval:
        """Gather all that the callee said of the call. An mm also names its chain and tool."""
        view = call.report.view
        remarks = (remark for remark in call.report.remarks if remark not in view.title)
        return Approval(
            call.id,
            (*self._chain, *meta.chain[1:]),
            meta.tool or ("a tool" if view.kind == "other" else f"its {view.kind} tool"),
            replace(view, title=meta.title or "\n".join((view.title, *remarks))),
            meta.reason,
            "this very call" if meta.reason is None else None,
            _WARNED_REACHES.get(meta.reach),
        )

    def _track(self, report: CallReport) -> _OpenCall:
        if call := self._calls.get(report.tool_call_id):
            call.report = report.after(call.report)
            call.span.detail = excerpt(call.report.view.title)
            call.span.audit.input = as_object(call.report.raw_input) or None
            return call
        if len(self._calls) >= MAX_OPEN_CALLS:
            self._end(next(iter(self._calls)), "cancelled")
        view = report.view
        span = self.context.start_span("tool", view.kind, view.title)
        span.agent = self.callee.name
        span.audit.input = as_object(report.raw_input) or None
        call = self._calls[report.tool_call_id] = _OpenCall(span, report)
        self._starts_over = True
        self.context.report.add_call()
        self.context.emit(CallStarted(call.id, self._chain, view))
        return call

    def _end(self, call_id: str, outcome: str) -> None:
        """End a call, and check the budget: the callee's next move is a request to its model."""
        if (call := self._calls.pop(call_id, None)) is None:
            return
        self._estimate += Usage(estimate_tokens(msgspec.json.encode(call.report).decode()))
        self._close(call, outcome)
        self._doing("working")
        self.context.session.journal.try_commit()
        try:
            self.context.budget.require_tokens(0 if self._is_mm else self._estimate.total)
        except MmError as error:
            self._stop(error)

    def _close(self, call: _OpenCall, outcome: str) -> None:
        self.context.end_span(call.span, outcome)
        self.context.emit(
            CallEnded(call.id, outcome != "ok", audit=CallAudit(outcome, call.span.duration_ms))
        )

    def _stop(self, failure: MmError) -> None:
        if self._failure is None:
            self._failure = failure
            self._cancel_scope.reschedule(0)

    def _doing(self, what: str | None) -> None:
        self.context.emit(Activity(f"relay-{self.context.span.number}", self._chain, what))
