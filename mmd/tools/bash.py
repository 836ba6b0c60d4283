"""The `bash` tool."""

import os
import shutil
from collections.abc import Callable
from functools import cached_property, partial
from typing import Annotated

from msgspec import Meta, Struct

from mmd.errors import ProcessError, ToolError
from mmd.messages import Json
from mmd.processes import ProcessEnv, Scope, describe_exit
from mmd.tools.arguments import describe, parse
from mmd.tools.base import Action, Invocation, Output
from mmd.tools.excerpt import Excerpt

DEFAULT_TIMEOUT_SECONDS = 120
MAX_TIMEOUT_SECONDS = 86_400

# Without --norc, bash reads ~/.bashrc when it believes that sshd started it.
_SHELL = (shutil.which("bash", path=os.defpath) or "bash", "--norc", "-c", "--")
_MAX_ARGUMENT_BYTES = 100_000  # Linux refuses an argument of 128 KiB
_RUN_STDIN = 'eval "$(</dev/stdin)" </dev/null'


class _Arguments(Struct):
    command: str
    timeout: Annotated[float, Meta(ge=0, le=MAX_TIMEOUT_SECONDS)] = 0


class Bash:
    spec = describe("bash", "Run a shell command. timeout is in seconds.", _Arguments)

    def __init__(self, scope: Scope, make_place: Callable[[], ProcessEnv]) -> None:
        self._scope, self._make_place = scope, make_place

    @cached_property
    def _place(self) -> ProcessEnv:
        return self._make_place()

    def plan(self, arguments: Json) -> Action:
        call = parse(arguments, _Arguments)
        if not call.command.strip():
            raise ToolError("`command` is empty")
        if "\0" in call.command:
            raise ToolError("`command` holds a NUL character, which a shell cannot take")
        run = partial(self._run, call)
        return Action(call.command, "execute", run, subject=call.command, changes_files=True)

    async def _run(self, call: _Arguments, invocation: Invocation) -> Output:
        seconds = call.timeout or DEFAULT_TIMEOUT_SECONDS
        script = call.command.encode()
        line, stdin = (
            (_RUN_STDIN, script) if len(script) > _MAX_ARGUMENT_BYTES else (call.command, None)
        )
        place, output = self._place.with_env(invocation.env), Excerpt()
        try:
            async with invocation.clock.limit(seconds):
                status = await self._scope.run([*_SHELL, line], place, stdin=stdin, stdout=output)
        except TimeoutError:
            return Output(str(output), f"the command timed out after {seconds:g} s")
        except ProcessError as error:
            raise ToolError(f"the command {error}") from error
        return Output(str(output), f"the command {describe_exit(status)}" if status else None)
