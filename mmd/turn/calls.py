"""The tool calls of one reply: each is prepared, executed and finalized."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from mmd.errors import Halted, MmError, Refused, ToolError
from mmd.events import CallAudit, CallEnded, CallOutput, CallRunning, CallStarted, CallView
from mmd.hooks.chain import Verdict, matching
from mmd.messages import Json, ToolCall, ToolResult, excerpt, join
from mmd.models.base import Reply
from mmd.session.context import RunContext
from mmd.session.hooks import keep_for_replay, raise_if_refused, run_hooks
from mmd.session.inbox import Superseded
from mmd.session.recording import recorded_call
from mmd.session.state import RequestPrefix
from mmd.tools.base import Action, Invocation, Output, Tool
from mmd.turn.approvals import Declined, decide_call, require_approval, unless_refused
from mmd.turn.attachments import attachments_field, kept_images
from mmd.turn.hosts import HostApprovals
from mmd.turn.repeats import RepeatedFailures

_SILENT_SUCCESS = "The call succeeded."
"""For a call with no output, which a small model would take for a failure."""


class TurnInvocation(Invocation, frozen=True, kw_only=True):
    """What a tool that does work of its own in the tree needs besides."""

    context: RunContext
    let_others_start: Callable[[], Awaitable[None]]
    """Lets the later calls of the reply start, so that they run beside this one."""


async def run_calls(
    context: RunContext, prefix: RequestPrefix, reply: Reply, repeats: RepeatedFailures
) -> None:
    """Run a reply's calls in their order, and add their results to the history."""
    calls, queue = reply.message.calls, asyncio.Lock()

    async def run(call: ToolCall) -> None:
        await queue.acquire()
        slot = _QueueSlot(queue)
        with context.step("tool", excerpt(call.name)) as step:
            cut_off = reply.cut_off and call is calls[-1]
            await CallRun(step, call, repeats, slot.let_others_start).run(prefix, cut_off)
        slot.release()

    if len(calls) == 1:
        await run(calls[0])
    else:
        await _run_together(run, calls)
    repeats.raise_if_stuck()


async def _run_together(
    run: Callable[[ToolCall], Awaitable[None]], calls: tuple[ToolCall, ...]
) -> None:
    """Run each call in a task. The first failure cancels the others, and is raised."""
    failures: list[MmError] = []

    async def run_one(call: ToolCall) -> None:
        # Before Python 3.13, a task group that sees a failure garbles its parent's next cancel.
        try:
            await run(call)
        except MmError as failure:
            failures.append(failure)
            for task in tasks:
                task.cancel()

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(run_one(call)) for call in calls]
    if failures:
        raise failures[0]


class _QueueSlot:
    """One call's hold on the lock that makes the calls of a reply start in order."""

    def __init__(self, queue: asyncio.Lock) -> None:
        self._queue = queue
        self._held = True

    def release(self) -> None:
        if self._held:
            self._held = False
            self._queue.release()

    async def let_others_start(self) -> None:
        """Release the lock, and go on once every call behind this one has had it."""
        self.release()
        async with self._queue:
            pass


class CallRun:
    """One call, from the model's words to its result in the history."""

    def __init__(
        self,
        context: RunContext,
        call: ToolCall,
        repeats: RepeatedFailures,
        let_others_start: Callable[[], Awaitable[None]],
    ) -> None:
        self._context = context
        self._call = call
        self._repeats = repeats
        self._let_others_start = let_others_start
        self._id = f"call-{context.span.number}"
        self._view = CallView(excerpt(call.name))
        self._hook_context = ""
        self._seconds = 0.0
        self._announced = self._ended = False

    async def run(self, prefix: RequestPrefix, cut_off: bool) -> None:
        self._context.report.add_call()
        try:
            self._context.inbox.require_empty()
            if cut_off:
                raise ToolError("The call was cut off by the token limit, so it was not run.")
            action, fields = await self._prepare(self._find_tool(prefix))
            async with recorded_call(self._context.session, action):
                self._context.inbox.require_empty()
                output = await self._finalize(fields, await self._execute(action))
            await self._finish(output, "failed" if output.error else "ok")
        except Refused as refusal:
            await self._finish(Output("", str(refusal)), "refused")
            if isinstance(refusal, Halted):
                raise
            self._context.session.notify(str(refusal))
        except Superseded as error:
            self._describe_dropped(prefix)
            await self._finish(Output("", str(error)), "dropped")
        except Declined as error:
            await self._finish(Output("", str(error)), "declined")
        except ToolError as error:
            await self._finish(Output("", str(error)), "failed")
        finally:
            if self._announced and not self._ended:  # the turn was cancelled, or has failed
                audit = self._audit("cancelled")
                self._context.emit(CallEnded(self._id, True, "cancelled", audit=audit))

    def _describe_dropped(self, prefix: RequestPrefix) -> None:
        """Show the user which call their message stopped, even if it was never prepared."""
        if not self._announced:
            with suppress(MmError):
                action = self._find_tool(prefix).plan(self._arguments())
                self._view = CallView(action.title, action.kind)

    def _arguments(self) -> Json:
        try:
            return msgspec.json.decode(self._call.arguments.strip() or "{}", type=Json)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ToolError(f"The arguments are not a JSON object: {error}.") from None

    def _find_tool(self, prefix: RequestPrefix) -> Tool:
        name = self._call.name
        if name not in prefix.tools:
            valid = ", ".join(prefix.tools) or "none"
            raise ToolError(f"There is no tool named {excerpt(name)}. The tools are: {valid}.")
        return prefix.tools[name]

    async def _prepare(self, tool: Tool) -> tuple[Action, Json]:
        """Check the call, and get it past the hooks and the user. Also return its hook fields."""
        context, call = self._context, self._call
        action, verdict = await self._run_pre_hooks(tool)
        described = verdict.payload["tool"]
        decision = await decide_call(context.session, action.call, verdict)
        keep_for_replay(context, verdict, decision)
        self._hook_context = verdict.context
        self._view = CallView(action.title, action.kind, described["input"], action.path)
        context.span.audit.input = described["input"]
        context.describe_span(action.title)
        raise_if_refused(verdict, f"{call.name} was not run")
        decision = unless_refused(action.call, decision)
        if action.preview:
            self._view = replace(self._view, diff=await action.preview())
        self._announce()
        await require_approval(context, self._id, action.call, self._view, decision)
        return action, {"tool": described} | ({"path": action.path} if action.path else {})

    async def _run_pre_hooks(self, tool: Tool) -> tuple[Action, Verdict]:
        """Run `preToolCall`. The call is planned again whenever a hook has rewritten it."""
        call, arguments = self._call, self._arguments()
        described: Json = {"id": call.id, "name": call.name, "input": arguments}
        action = tool.plan(arguments)

        def replan(payload: Json) -> None:
            nonlocal arguments, action
            if described["input"] is not arguments:
                arguments = described["input"]
                action = tool.plan(arguments)
            if action.path:
                payload["path"] = action.path

        verdict = await run_hooks(self._context, "preToolCall", {"tool": described}, replan)
        replan(verdict.payload)
        return action, verdict

    async def _execute(self, action: Action) -> Output:
        context, session = self._context, self._context.session
        session.tracer.save(context.span)
        await session.journal.commit()  # a call that the store does not know of must not run
        context.emit(CallRunning(self._id))
        context.doing(context.span.detail)
        started = time.perf_counter()
        async with context.tokens.issue(context, "tool") as token:
            invocation = TurnInvocation(
                context.clock,
                token.env | session.tracer.variables(context.span),
                self._show_output if self._may_show_output() else None,
                was_told=session.history.has_result_with,
                context=context,
                let_others_start=self._let_others_start,
            )
            try:
                with session.sandbox.attended_by(HostApprovals(context, self._id, self._call.name)):
                    return await action.run(invocation)
            except ToolError as error:
                # It may quote a file or a server, so it goes where a filter can rewrite it.
                return Output(str(error), str(error))
            finally:
                self._seconds = time.perf_counter() - started

    def _may_show_output(self) -> bool:
        """Output is shown as it comes only if no hook can still filter it."""
        session = self._context.session
        if not (session.is_top and session.tree.client.streams):
            return False
        return not matching(session.guards, "postToolCall", self._call.name)

    def _show_output(self, text: str) -> None:
        self._context.emit(CallOutput(self._id, text))

    async def _finalize(self, fields: Json, output: Output) -> Output:
        fields["durationMs"] = round(self._seconds * 1000)
        output, hook_context = await filter_output(self._context, fields, output)
        self._hook_context = join(self._hook_context, hook_context)
        return output

    def _announce(self) -> None:
        if not self._announced:
            self._announced = True
            chain = self._context.session.chain
            self._context.emit(CallStarted(self._id, chain, self._view, self._call.name))

    async def _finish(self, output: Output, outcome: str) -> None:
        context, session = self._context, self._context.session
        text, failed = text_with_error(output), outcome != "ok"
        warning = self._repeats.note(self._call, text if failed else None, self._seconds)
        told = join(text, output.context, self._hook_context, warning) or _SILENT_SUCCESS
        result = ToolResult(self._call.id, told, failed, output.images)
        session.history.add_result(result, output.on_delivered)
        session.tracer.annotate(context.span, {"call": self._call.id}, output=text)
        context.end_span(context.span, outcome, output.error)
        await session.journal.commit()
        self._announce()
        self._ended = True
        # What a callee's tools print is the callee's alone: its caller's hooks have not seen it.
        shown = text if session.is_top else output.error or ""
        diff = None if failed else self._view.diff
        refused = outcome == "refused"
        context.emit(CallEnded(self._id, failed, shown, diff, refused, self._audit(outcome)))

    def _audit(self, outcome: str) -> CallAudit:
        span = self._context.span
        return CallAudit(outcome, span.duration_ms, span.audit.sandboxed, span.audit.approved_by)


async def filter_output(context: RunContext, fields: Json, output: Output) -> tuple[Output, str]:
    """Return a call's output as `postToolCall` leaves it, and the context that the hooks add."""
    fields = fields | {"output": output.text} | attachments_field(output.images)
    if output.error:
        fields["error"] = output.error
    if approved_by := context.span.audit.approved_by:
        fields["approvedBy"] = approved_by
    verdict = await run_hooks(context, "postToolCall", fields)
    raise_if_refused(verdict, f"{fields['tool']['name']} ran, but its output was withheld")
    text = verdict.payload["output"]
    if text != output.text:
        quoted = output.error and output.error in output.text
        error = "the call failed" if quoted else output.error
        output = replace(output, text=text, error=error, on_delivered=None)
    return replace(output, images=kept_images(verdict, output.images)), verdict.context


def text_with_error(output: Output) -> str:
    if output.error is None or output.error in output.text:
        return output.text
    return join(output.text, output.error)
