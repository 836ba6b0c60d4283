"""`!COMMAND`: the user runs a command, and the model is told of it with the next question."""

import time

from mmd.errors import ProcessError, UsageError
from mmd.events import CallEnded, CallOutput, CallRunning, CallStarted, CallView
from mmd.messages import HookContext, Json, join
from mmd.processes import describe_exit
from mmd.session.context import RunContext
from mmd.session.report import Answer
from mmd.tools.base import Output
from mmd.tools.excerpt import Excerpt
from mmd.turn.calls import filter_output, text_with_error


async def run_as_user(context: RunContext, command: str) -> Answer:
    """Run a command with the user's own rights and variables, outside any sandbox."""
    if not command.strip():
        raise UsageError("write a command after !")
    async with context.turn() as turn:
        with turn.step("tool", "bash", command) as step:
            audit = step.span.audit
            audit.input, audit.sandboxed, audit.approved_by = {"command": command}, False, "user"
            started = time.perf_counter()
            output = await _run(step, command)
            tool: Json = {"id": "user", "name": "bash", "input": audit.input}
            fields = {"tool": tool, "durationMs": round((time.perf_counter() - started) * 1000)}
            output, hook_context = await filter_output(step, fields, output)
        turn.describe_span(f"!{command}")
        turn.session.set_title(f"!{command}")
        told = join(f"The user ran this command: {command}", text_with_error(output), hook_context)
        turn.session.history.add(HookContext(told))
    return Answer()


async def _run(context: RunContext, command: str) -> Output:
    """Run the command, and show the user its own output, which no filter needs to see first."""
    session, call_id, text = context.session, f"call-{context.span.number}", Excerpt()

    def collect(chunk: bytes) -> None:
        text(chunk)
        context.emit(CallOutput(call_id, chunk.decode(errors="replace")))

    view = CallView(command, "execute", context.span.audit.input)
    context.emit(CallStarted(call_id, session.chain, view, "bash"))
    context.emit(CallRunning(call_id))
    error: str | None = "cancelled"
    try:
        shell = session.process_env.env.get("SHELL") or "/bin/sh"
        status = await session.scope.run(
            [shell, "-c", command], session.process_env, stdout=collect
        )
        error = f"the command {describe_exit(status)}" if status else None
    except ProcessError as failure:
        error = f"the command {failure}"
    finally:
        context.emit(CallEnded(call_id, error is not None, join(str(text), error)))
    return Output(str(text), error)
