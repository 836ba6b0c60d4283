"""The `bash` tool."""

from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from mmd.errors import ProcessError, ToolError
from mmd.events import Emit, Notice
from mmd.messages import Json, join
from mmd.policy.call import Call
from mmd.processes import describe_exit
from mmd.sandbox import Sandbox
from mmd.tools.arguments import describe, parse
from mmd.tools.base import Action, Invocation, Output, require_working_directory
from mmd.tools.command_output import CommandOutput
from mmd.tools.environment import CommandEnvironment

DEFAULT_TIMEOUT_SECONDS = 120
MAX_TIMEOUT_SECONDS = 86_400

_HOUR = 3600
_DESCRIPTION = "Run a shell command. timeout is in seconds."
_ABOUT_OUTSIDE = "outside leaves the sandbox, and needs the user's approval."


class _UnconfinedArguments(Struct):
    command: str
    timeout: Annotated[float, Meta(ge=0)] = 0


class BashArguments(_UnconfinedArguments):
    outside: bool = False

    def __post_init__(self) -> None:
        if not self.command.strip():
            raise ToolError("`command` is empty")
        if "\0" in self.command:
            raise ToolError("`command` holds a NUL character, which a shell cannot take")
        _check_timeout(self.timeout)


_CONFINED_SPEC = describe("bash", f"{_DESCRIPTION} {_ABOUT_OUTSIDE}", BashArguments)
_UNCONFINED_SPEC = describe("bash", _DESCRIPTION, _UnconfinedArguments)


class Bash:
    def __init__(self, sandbox: Sandbox, environment: CommandEnvironment, emit: Emit) -> None:
        self.spec = _CONFINED_SPEC if sandbox.confined else _UNCONFINED_SPEC
        self._sandbox = sandbox
        self._environment = environment
        self._emit = emit

    def plan(self, arguments: Json) -> Action:
        given = parse(arguments, BashArguments)
        require_working_directory(self._environment.client.cwd)
        listed = self._sandbox.runs_outside(given.command)
        reach = self._sandbox.reach_of(given.outside or listed)
        if reach == "outside":
            self._sandbox.require_may_leave(given.command)
        call = Call(
            tool="bash",
            subject=given.command,
            reach=reach,
            listed_outside=listed,
            sandbox_missing=self._sandbox.is_missing,
        )
        return Action(
            title=given.command,
            kind="execute",
            run=partial(self._run, given, outside=reach == "outside"),
            call=call,
            changes_files=True,
        )

    async def _run(self, given: BashArguments, invocation: Invocation, *, outside: bool) -> Output:
        seconds = given.timeout or DEFAULT_TIMEOUT_SECONDS
        output = CommandOutput(invocation.on_output, self._sandbox.log_folder)
        sandbox_notes: list[str] = []
        try:
            async with invocation.clock.limit(seconds):
                status = await self._sandbox.run(
                    given.command,
                    self._environment.cleaned,
                    output.take,
                    variables=invocation.env,
                    outside=outside,
                    on_note=sandbox_notes.append,
                    later=output.take_later,
                    on_background=output.start_log,
                )
            error = f"the command {describe_exit(status)}" if status else None
        except TimeoutError:
            error = f"the command timed out after {seconds:g} s"
        except ProcessError as failure:
            raise ToolError(join(f"the command {failure}", *sandbox_notes)) from failure
        finally:
            output.close()
        text = str(output)
        missed = self._environment.newly_missed(given.command, text if error else "")
        context = join(output.log_note, self._tell_of_withheld(missed))
        # The sandbox's notes can quote the output, so they go where a hook can filter them.
        return Output(join(text, *sandbox_notes), error, context=context)

    def _tell_of_withheld(self, names: list[str]) -> str:
        """Tell the user, and return what the model is told."""
        if not names:
            return ""
        fact = f"commands don't get {', '.join(names)}, which mm withholds as secret"
        self._emit(Notice(f"{fact}. To pass a variable, list it under `passEnv` in the agent file"))
        return f"Note: {fact}. Only the user can pass one, under `passEnv` in the agent file."


def _check_timeout(seconds: float) -> None:
    """Refuse a timeout that is too long, or that a model probably meant as milliseconds."""
    if seconds > MAX_TIMEOUT_SECONDS:
        raise ToolError(
            f"`timeout` is in seconds, not milliseconds, and can be {MAX_TIMEOUT_SECONDS} at most"
        )
    if seconds > _HOUR and seconds % 500 == 0:
        raise ToolError(
            f"`timeout` is in seconds, not milliseconds: {seconds:g} is {seconds / _HOUR:.1f} "
            f"hours. Give {seconds / 1000:g}, or {seconds + 1:g} if you do mean that long"
        )
