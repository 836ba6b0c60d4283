"""`!COMMAND`: the user runs a command, and the model is told of it with the next question."""

import time

from mmd.errors import ProcessError, Refused, UsageError
from mmd.events import CallEnded, CallOutput, CallRunning, CallStarted, CallView
from mmd.messages import HookContext, Json, join
from mmd.processes import describe_exit
from mmd.session.context import RunContext
from mmd.session.report import Answer
from mmd.tools.base import Output
from mmd.tools.excerpt import Excerpt
from mmd.turn.calls import filter_output, text_with_error
from mmd.turn.loop import Question, filter_question


async def run_as_user(context: RunContext, command: str) -> Answer:
    """Run a command with the user's own rights and variables, outside any sandbox."""
    if not command.strip():
        raise UsageError("write a command after !")
    async with context.turn() as turn:
        shown = await _filtered(turn, command)
        with turn.step("tool", "bash", shown or "") as step:
            audit = step.span.audit
            audit.input, audit.sandboxed, audit.approved_by = {"command": shown}, False, "user"
            started = time.perf_counter()
            output = await _run(step, command)
            tool: Json = {"id": "user", "name": "bash", "input": {"command": command}}
            fields = {"tool": tool, "durationMs": round((time.perf_counter() - started) * 1000)}
            output, hook_context = await filter_output(step, fields, output)
        if shown is not None:
            turn.describe_span(f"!{shown}")
            turn.session.set_title(f"!{shown}")
            ran = f"The user ran this command: {shown}"
            told = join(ran, text_with_error(output), hook_context)
            turn.session.history.add(HookContext(told, is_output=True))
    return Answer()


async def _filtered(context: RunContext, command: str) -> str | None:
    """Return the line as the model and the store may have it, or None if a hook refuses it."""
    try:
        return (await filter_question(context, Question(command))).text
    except Refused as refusal:
        context.session.notify(f"this command is left out of the conversation, since {refusal}")
        return None


async def _run(context: RunContext, command: str) -> Output:
    """Run the command, and show the user its own output, which no filter needs to see first."""
    session, call_id, text = context.session, f"call-{context.span.number}", Excerpt()

    def collect(chunk: bytes) -> None:
        text(chunk)
        context.emit(CallOutput(call_id, chunk.decode(errors="replace")))

    view = CallView(command, "execute", {"command": command})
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
