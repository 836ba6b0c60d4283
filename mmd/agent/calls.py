"""The tool calls of one reply: each is prepared, executed and finalized."""

import asyncio
import time

import msgspec

from mmd.agent.approvals import Declined, require_approval
from mmd.agent.ask_tool import AskTool
from mmd.agent.guards import consult, enforce, keep_for_replay
from mmd.agent.session import Equipment, excerpt
from mmd.agent.work import Work
from mmd.config.values import RELAY_TOOL
from mmd.errors import Halted, MmError, Refused, ToolError
from mmd.events import CallEnded, CallRunning, CallStarted, CallView
from mmd.messages import Json, ToolCall, ToolResult, join
from mmd.models.base import Reply
from mmd.tools.base import Action, Invocation, Output, Tool


async def run_calls(work: Work, equipment: Equipment, reply: Reply) -> None:
    """Calls take turns in their order. A relay gives up its turn once `preAsk` has let it go."""
    calls, line = reply.message.calls, asyncio.Lock()

    async def run(call: ToolCall) -> None:
        await line.acquire()
        turn = _TurnInLine(line)
        with work.step("tool", excerpt(call.name)) as step:
            cut_off = reply.cut_off and call is calls[-1]
            await _Call(step, equipment, call, turn).run(cut_off)
        turn.end()

    if len(calls) == 1:
        await run(calls[0])
        return
    failures: list[MmError] = []

    async def run_among_others(call: ToolCall) -> None:
        # Before Python 3.13, a task group that sees a failure garbles its parent's next cancel.
        try:
            await run(call)
        except MmError as failure:
            failures.append(failure)
            for task in tasks:
                task.cancel()

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(run_among_others(call)) for call in calls]
    if failures:
        raise failures[0]


class _TurnInLine:
    def __init__(self, line: asyncio.Lock) -> None:
        self._line, self._held = line, True

    def end(self) -> None:
        if self._held:
            self._held = False
            self._line.release()

    async def step_aside(self) -> None:
        """Let the calls behind have their turns, and go on once they all have."""
        self.end()
        async with self._line:
            pass


class _Call:
    def __init__(self, work: Work, equipment: Equipment, call: ToolCall, turn: _TurnInLine) -> None:
        self._work, self._equipment, self._call, self._turn = work, equipment, call, turn
        self._id = f"call-{work.span.number}"
        self._view = CallView(excerpt(call.name))
        self._announced = self._ended = False
        self._context = ""

    async def run(self, cut_off: bool) -> None:
        try:
            if cut_off:
                raise ToolError("The call was cut off by the token limit, so it was not run.")
            action, fields = await self._prepare()
            started = time.perf_counter()
            output = await self._execute(action)
            output = await self._finalize(action, fields, output, time.perf_counter() - started)
            self._finish(output, "failed" if output.error else "ok")
        except Refused as refusal:
            self._finish(Output("", str(refusal)), "refused")
            if isinstance(refusal, Halted):
                raise
            self._work.session.notify(str(refusal))
        except (Declined, ToolError) as error:
            outcome = "declined" if isinstance(error, Declined) else "failed"
            self._finish(Output("", str(error)), outcome)
        finally:
            if self._announced and not self._ended:  # the turn was cancelled, or has failed
                self._work.emit(CallEnded(self._id, failed=True, output="cancelled"))

    def _tool(self) -> Tool:
        name, callees = self._call.name, self._work.session.agent.callees
        if name == RELAY_TOOL and callees:
            return AskTool(self._work, self._turn.step_aside)
        if name not in self._equipment.toolbox.tools:
            valid = ", ".join(spec.name for spec in self._equipment.specs) or "none"
            raise ToolError(f"There is no tool named {excerpt(name)}. The tools are: {valid}.")
        return self._equipment.toolbox.tools[name]

    async def _prepare(self) -> tuple[Action, Json]:
        """Check the call, and get it past the hooks and the user."""
        work, call, tool = self._work, self._call, self._tool()
        try:
            arguments = msgspec.json.decode(call.arguments.strip() or "{}", type=Json)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ToolError(f"The arguments are not a JSON object: {error}.") from None
        described: Json = {"id": call.id, "name": call.name, "input": arguments}
        planned, action = arguments, tool.plan(arguments)

        def replan(payload: Json) -> None:
            nonlocal planned, action
            if described["input"] is not planned:
                planned, action = described["input"], tool.plan(described["input"])
            if action.path:
                payload["path"] = action.path

        verdict = await consult(work, "preToolCall", {"tool": described}, replan)
        replan(verdict.payload)
        keep_for_replay(work, verdict)
        self._context = verdict.context
        self._view = CallView(action.title, action.kind, planned, action.path)
        work.span.detail = excerpt(action.title)
        enforce(verdict, f"{call.name} was not run")
        if action.preview:
            self._view = msgspec.structs.replace(self._view, diff=await action.preview())
        self._announce()
        await require_approval(work, self._id, call.name, action, self._view, verdict)
        return action, {"tool": described} | ({"path": action.path} if action.path else {})

    async def _execute(self, action: Action) -> Output:
        work = self._work
        work.session.journal.save_span(work.span)
        # A call that the store does not know of must not run. A relay commits as it leaves.
        if self._call.name != RELAY_TOOL:
            work.session.journal.commit()
        work.emit(CallRunning(self._id))
        work.doing(work.span.detail)
        async with work.session.runtime.tickets.issue(work, "tool") as ticket:
            try:
                return await action.run(Invocation(work.clock, ticket.env))
            except ToolError as error:
                return Output("", str(error))

    async def _finalize(
        self, action: Action, fields: Json, output: Output, seconds: float
    ) -> Output:
        fields |= {"output": output.text, "durationMs": round(seconds * 1000)}
        if output.error:
            fields["error"] = output.error
        verdict = await consult(self._work, "postToolCall", fields)
        if action.on_filtered and (verdict.refusal or verdict.payload["output"] != output.text):
            action.on_filtered()
        enforce(verdict, f"{self._call.name} ran, but its output was withheld")
        self._context = join(self._context, verdict.context)
        return Output(verdict.payload["output"], output.error)

    def _announce(self) -> None:
        if not self._announced:
            self._announced = True
            self._work.emit(CallStarted(self._id, self._work.session.chain, self._view))

    def _finish(self, output: Output, outcome: str) -> None:
        work, session = self._work, self._work.session
        text, failed = join(output.text, output.error), outcome != "ok"
        result = join(text, self._context) or "(no output)"
        session.history.add(ToolResult(self._call.id, result, failed))
        work.end_span(work.span, outcome, output.error)
        session.journal.commit()
        self._announce()
        # What a callee's tools print is the callee's alone: its caller's hooks have not seen it.
        shown = output.error or "" if session.lineage.chain else text
        diff, self._ended = None if failed else self._view.diff, True
        work.emit(CallEnded(self._id, failed, shown, diff, refused=outcome == "refused"))
