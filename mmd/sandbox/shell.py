"""A bash that takes its line on standard input, so that it can start before the line is known.

The line also stays out of its arguments, where `pgrep -f` would find it.
"""

import asyncio
import os
import re
import shutil
import socket
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack
from typing import NamedTuple

from mmclient import platform
from mmd.errors import ProcessError
from mmd.processes import ProcessEnv, Scope, Sink

BASH = shutil.which("bash", path=os.defpath) or "bash"

_MAX_SENT_BYTES = 4096
"""A longer script might reach a waiting shell in part, and half a line must never run."""
_LOADS_CODE = ("BASH_ENV", "LD_", "GCONV_PATH")
_SIZE_DIGITS = 8
_LINE = "BASH_EXECUTION_STRING"
_RECEIVE = (
    f'read -rN{_SIZE_DIGITS} _s && read -rN"$_s" _s || exit; read -rN2000000000 {_LINE} || :; '
    f'eval "$_s"; eval -- "${_LINE}"'
)
# Without --norc, bash reads ~/.bashrc when it believes that sshd started it.
_COMMAND = (BASH, "--norc", "-c", _RECEIVE)
_RESET = 'unset _s; exec </dev/null; SECONDS=0; [[ . -ef $PWD ]] || cd -- "$PWD" || exit'
_ONE_COMMAND = re.compile(
    r"""[ \t]*(?!time\s|coproc\s)(?P<program>[\w./][\w./+-]*)
        (?:[ \t](?:[^'"\\;&|<>()`\n]|\\.|'[^']*+'|"(?:[^"\\`]|\\.)*+")*+)?\n?""",
    re.VERBOSE | re.ASCII,
)


class Command(NamedTuple):
    """A shell line, and where its output goes."""

    line: str
    env: ProcessEnv
    variables: Mapping[str, str]
    """Added to `env` for this line alone."""
    output: Sink
    later: Sink | None
    """Gets what background jobs write once the shell has exited."""
    stdout: int | None
    """A descriptor for standard output. With one, the sinks get only standard error."""

    @property
    def script(self) -> bytes:
        """What a `Shell` reads: the size of the setup, the setup, and then the line."""
        exports = (f"export {name}={_quote(value)}" for name, value in self.variables.items())
        steps = [_RESET, *exports]
        if simple := _ONE_COMMAND.fullmatch(self.line):
            steps.append(_replace_shell_by(simple["program"]))
        setup = "; ".join([*steps, ":"])
        return f"{len(setup):0{_SIZE_DIGITS}}{setup}".encode() + os.fsencode(self.line)


class Shell:
    """Runs one line."""

    def __init__(
        self, scope: Scope, env: ProcessEnv, script: bytes | None = None, stdout: int | None = None
    ) -> None:
        """Start bash. With no `script` it waits for `send`. Raise `ProcessError` if it can't.

        Both outputs go to the sink that `wait` is given, unless `stdout` is a descriptor.
        """
        self.env = env
        self._output: Sink = lambda chunk: None
        self._waiting: int | None = None
        with ExitStack() as theirs, ExitStack() as on_failure:
            try:
                if script is None:
                    # Not a pipe, which a running command could open through /proc and write to.
                    stdin, self._waiting = (end.detach() for end in socket.socketpair())
                else:
                    stdin = platform.memory_file("line")
                theirs.callback(os.close, stdin)
                if script:
                    os.pwrite(stdin, script, 0)
            except OSError as error:
                raise ProcessError(f"could not start: {error}") from error
            on_failure.callback(self.dismiss)
            self.child = scope.spawn(
                _COMMAND,
                env,
                stdin=stdin,
                stdout=self._forward if stdout is None else stdout,
                stderr=subprocess.STDOUT if stdout is None else self._forward,
            )
            on_failure.pop_all()

    def send(self, script: bytes) -> bool:
        """Give a waiting shell its script. Return False, and dismiss it, if it can't take it."""
        try:
            if self._waiting is None or len(script) > _MAX_SENT_BYTES or not self.child.alive:
                return False
            os.write(self._waiting, script)
        except ConnectionError:
            return False
        finally:
            self.dismiss()
        return True

    def dismiss(self) -> None:
        if self._waiting is not None:
            os.close(self._waiting)
            self._waiting = None

    async def wait(self, output: Sink, later: Sink | None) -> int:
        """Return the exit status. Cancelling this ends the line and all that it started."""
        self._output = output
        self.child.background = later
        try:
            return await self.child.wait()
        except asyncio.CancelledError:
            await self.child.stop()
            raise

    def _forward(self, chunk: bytes) -> None:
        self._output(chunk)


def can_start_ahead(env: ProcessEnv) -> bool:
    """Return whether a shell runs nothing before it gets its line, whatever commands wrote."""
    return not any(name.startswith(_LOADS_CODE) for name in env.env)


def _replace_shell_by(program: str) -> str:
    """As `bash -c` does for a single program, so that a signal that kills it is seen as one."""
    if "/" in program:
        is_program = f"[[ -f {program} && -x {program} ]]"
    else:
        is_program = f"hash {program} 2>/dev/null && [[ ${{BASH_CMDS[{program}]-}} ]]"
    return f'{is_program} && {_LINE}="exec ${_LINE}"'


def _quote(value: str) -> str:
    """Quote in ASCII, since `read` counts characters in whatever locale the user has."""
    if re.fullmatch(r"[\w-]+", value, re.ASCII):
        return value
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(value)) + "'"
