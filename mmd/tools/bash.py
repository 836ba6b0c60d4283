"""The `bash` tool."""

import os
import re
import shutil
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from mmd.errors import ProcessError, ToolError
from mmd.events import Emit, Notice
from mmd.messages import Json
from mmd.policy.call import Call
from mmd.processes import Scope, describe_exit
from mmd.tools.arguments import describe, parse
from mmd.tools.base import Action, Invocation, Output
from mmd.tools.command_output import LiveOutput
from mmd.tools.environment import CommandEnvironment
from mmd.tools.excerpt import Excerpt
from mmd.tools.paths import check_working_directory

DEFAULT_TIMEOUT_SECONDS = 120
MAX_TIMEOUT_SECONDS = 86_400

# Without --norc, bash reads ~/.bashrc when it believes that sshd started it.
_SHELL = (shutil.which("bash", path=os.defpath) or "bash", "--norc", "-c", "--")
_RUN_STDIN = 'eval -- "$(</dev/stdin)" </dev/null'
_HOUR = 3600
_NO_CREDENTIALS = re.compile(
    r"unauthori[sz]ed|authenticat|credential|log ?in\b|api.?key|\b40[13]\b", re.IGNORECASE
)


class BashArguments(Struct):
    command: str
    timeout: Annotated[float, Meta(ge=0)] = 0

    def __post_init__(self) -> None:
        if not self.command.strip():
            raise ToolError("`command` is empty")
        if "\0" in self.command:
            raise ToolError("`command` holds a NUL character, which a shell cannot take")
        _check_timeout(self.timeout)


class Bash:
    spec = describe("bash", "Run a shell command. timeout is in seconds.", BashArguments)

    def __init__(self, scope: Scope, environment: CommandEnvironment, emit: Emit) -> None:
        self._scope = scope
        self._environment = environment
        self._emit = emit
        self._told_of: set[str] = set()

    def plan(self, arguments: Json) -> Action:
        given = parse(arguments, BashArguments)
        check_working_directory(self._environment.client)
        return Action(
            title=given.command,
            kind="execute",
            run=partial(self._run, given),
            call=Call("bash", given.command, reach="unconfined"),
            changes_files=True,
        )

    async def _run(self, given: BashArguments, invocation: Invocation) -> Output:
        seconds = given.timeout or DEFAULT_TIMEOUT_SECONDS
        env = self._environment.cleaned.with_env(invocation.env)
        excerpt = Excerpt()
        live = LiveOutput(invocation.on_output) if invocation.on_output else None

        def take(chunk: bytes) -> None:
            excerpt(chunk)
            if live:
                live(chunk)

        try:
            async with invocation.clock.limit(seconds):
                status = await self._scope.run(
                    [*_SHELL, _RUN_STDIN], env, stdin=given.command.encode(), stdout=take
                )
            error = f"the command {describe_exit(status)}" if status else None
        except TimeoutError:
            error = f"the command timed out after {seconds:g} s"
        except ProcessError as failure:
            raise ToolError(f"the command {failure}") from failure
        finally:
            if live:
                live.close()
        text = str(excerpt)
        context = self._explain_withheld(given.command, text, failed=error is not None)
        return Output(text, error, context=context)

    def _explain_withheld(self, command: str, output: str, *, failed: bool) -> str:
        """Return a note, once for each variable, if a command may have missed a withheld one."""
        untold = [name for name in self._environment.withheld if name not in self._told_of]
        clues = f"{command}\n{output}" if failed else command
        names = [name for name in untold if re.search(rf"\b{re.escape(name)}\b", clues)]
        if not names and failed and _NO_CREDENTIALS.search(output):
            names = untold
        if not names:
            return ""
        self._told_of.update(names)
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
