"""A relay's time with a `command:` callee: its words, its calls and its approvals."""

import msgspec
from msgspec import Struct

from mmctl.contract import MAX_MESSAGE_BYTES
from mmd.agent import lifecycle
from mmd.agent.approvals import Declined, ask_user
from mmd.agent.client import Approval
from mmd.agent.session import Memory, excerpt
from mmd.agent.work import Work
from mmd.config.values import Callee
from mmd.errors import CutOff, MmError, Refused
from mmd.events import Activity, CallEnded, CallStarted, CallView, Text
from mmd.messages import Usage, estimate_tokens
from mmd.peers import wire
from mmd.peers.process import AgentProcess, Launch
from mmd.store.records import Span


async def ask(work: Work, callee: Callee, prompt: str, memory: Memory | None) -> str:
    assert callee.command
    session, runtime = work.session, work.session.runtime
    work.budget.start_request()
    place = msgspec.structs.replace(session.place, cwd=callee.cwd or session.place.cwd)
    launch, visit = Launch(callee.command, place), _Visit(work, callee)
    try:
        async with (
            runtime.peers.lease(launch, memory.conversation if memory else None) as process,
            runtime.tickets.issue(work, "callee", process.token),
        ):
            try:
                async with work.clock.limit(callee.timeout):
                    ending = await _converse(visit, process, prompt, memory)
            except TimeoutError:
                raise process.failure(f"timed out after {callee.timeout:g} s") from None
        visit.account(prompt, ending)
        return visit.conclude(ending)
    except MmError as error:
        error.partial = visit.answer
        raise
    finally:
        visit.leave()


async def _converse(
    visit: "_Visit", process: AgentProcess, prompt: str, memory: Memory | None
) -> wire.Ending:
    work, session = visit.work, visit.work.session
    if not process.usable:
        await process.start()
    depth, earlier = session.lineage.depth + 1, memory.conversation if memory else None
    conversation = await process.open(earlier, {"mm": {"depth": depth}})
    if memory and conversation != earlier:
        if earlier:
            session.notify(
                f"{visit.callee.name} could not continue its conversation, and starts anew"
            )
        lifecycle.remember(session, visit.callee, conversation)
    try:
        limits = {"mm": {"limits": work.budget.remaining(depth)}}
        return await process.prompt(conversation, prompt, limits, visit)
    finally:
        if memory is None:
            await process.close(conversation)


class _OpenCall(Struct):
    span: Span
    view: CallView

    @property
    def id(self) -> str:
        return f"call-{self.span.number}"


class _Visit:
    def __init__(self, work: Work, callee: Callee) -> None:
        self.work, self.callee = work, callee
        self._chain = (*work.session.chain, callee.name)
        self._words: list[str] = []
        self._size = 0
        self._starts_over = False
        self._calls: dict[str, _OpenCall] = {}
        self._doing("working")

    @property
    def answer(self) -> str:
        return "".join(self._words)

    def hear(self, text: str) -> None:
        if self._starts_over:  # what it said before a call was not its answer
            self._words, self._starts_over = [], False
        self._size += len(text)
        if self._size <= MAX_MESSAGE_BYTES:
            self._words.append(text)
            self.work.emit(Text(text))

    def notice(self, text: str) -> None:
        self.work.session.notify(f"{self.callee.name}: {text}")

    def call(self, report: wire.CallReport) -> None:
        ended = report.status in ("completed", "failed")
        if report.title is None and report.tool_call_id not in self._calls:
            return
        call = self._track(report)
        if ended:
            self._end(report.tool_call_id, "ok" if report.status == "completed" else "failed")
        self._doing("working" if ended else call.span.detail)

    async def permit(self, report: wire.CallReport, demand: str | None) -> tuple[bool, str]:
        call = self._track(report)
        if self.work.session.tree.settings.yolo and demand is None:
            return True, ""
        try:
            await ask_user(
                self.work, Approval(call.id, self._chain, call.span.name, call.view, demand)
            )
        except Declined as refusal:
            self._end(report.tool_call_id, "declined")
            return False, str(refusal)
        return True, ""

    def account(self, prompt: str, ending: wire.Ending) -> None:
        if ending.counted:
            return
        estimate = Usage(estimate_tokens(prompt), (self._size + 2) // 3, estimated=True)
        self.work.count(self.callee.name, ending.usage or estimate)
        self.work.budget.spend(0, max(0, ending.steps - 1), ending.relays)

    def conclude(self, ending: wire.Ending) -> str:
        reason = ending.stop_reason
        if self._size > MAX_MESSAGE_BYTES:
            raise MmError(f"said more than {MAX_MESSAGE_BYTES >> 20} MiB")
        if reason == "refusal":
            raise Refused(ending.error or "refused to answer")
        if reason != "end_turn":
            raise CutOff(ending.error or f"stopped early ({excerpt(reason)})", self.answer)
        if not self.answer.strip():
            raise MmError("gave an empty answer")
        return self.answer

    def leave(self) -> None:
        for call_id in list(self._calls):
            self._end(call_id, "cancelled")
        self._doing(None)

    def _track(self, report: wire.CallReport) -> _OpenCall:
        if call := self._calls.get(report.tool_call_id):
            call.view = report.view(call.view)
            call.span.detail = excerpt(call.view.title)
            return call
        view = report.view(CallView("a tool call"))
        span = self.work.new_span("tool", view.kind, view.title)
        span.agent = self.callee.name
        call = self._calls[report.tool_call_id] = _OpenCall(span, view)
        self._starts_over = True
        self.work.emit(CallStarted(call.id, self._chain, view))
        return call

    def _end(self, call_id: str, outcome: str) -> None:
        if call := self._calls.pop(call_id, None):
            self.work.end_span(call.span, outcome)
            self.work.session.journal.commit()
            self.work.emit(CallEnded(call.id, failed=outcome != "ok"))

    def _doing(self, what: str | None) -> None:
        self.work.emit(Activity(f"relay-{self.work.span.number}", self._chain, what))
