"""How an MCP server is started or reached. Sessions with equal launches share a server."""

import os
import re
import shlex
import shutil
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from mmd.config.scripts import Program
from mmd.config.values import McpServer, Origin
from mmd.masking import secrets_in
from mmd.messages import ToolSpec
from mmd.processes import ProcessEnv, Scope
from mmd.reaper import MARK_VARIABLE
from mmd.sandbox import Sandbox
from mmd.sandbox.scripts import scripts_named
from mmd.tools.environment import CommandEnvironment, secret_settings, secret_variables
from mmd.variables import expand

# These differ between two runs from one shell, and would keep a server from being shared.
_PER_RUN_VARIABLES = {MARK_VARIABLE, "_", "OLDPWD"}
_BARE_CONFIG_DIR = re.compile(r"\$MM_CONFIG_DIR\b")


class Listing(Struct, frozen=True):
    """What a server offers."""

    tools: Sequence[ToolSpec] = ()
    instructions: str = ""


class Launch(Struct, frozen=True):
    name: str
    command: tuple[str, ...]
    url: str | None
    sse: bool
    headers: Mapping[str, str]
    process_env: ProcessEnv
    enter_sandbox: Callable[[], Awaitable[Scope]] | None
    """For a server with `sandbox: true`. It is equal for sessions that share a box."""
    secrets: frozenset[str]
    """What its errors must never repeat."""
    scripts: tuple[str, ...]
    """Its program, and the scripts that its arguments name."""

    def __hash__(self) -> int:
        return hash((self.name, self.command, self.url, self.process_env.cwd))

    def script_versions(self) -> list[object]:
        """Return a value that changes when the program or one of its scripts is edited."""
        versions: list[object] = []
        for script in self.scripts:
            with suppress(OSError, ValueError):
                status = os.stat(script)
                versions.append((status.st_ino, status.st_size, status.st_mtime_ns))
        return versions


def plan_launch(server: McpServer, environment: CommandEnvironment, sandbox: Sandbox) -> Launch:
    """Say how to start a server. It inherits no secrets, unless a `${VAR}` names one."""
    variables = environment.client.env
    own_env = {name: _expand(value, server, variables) for name, value in server.env.items()}
    words = (server.command, *server.args) if server.command else ()
    command = tuple(_expand(word, server, {**variables, **own_env}) for word in words)
    url = server.url and _expand(server.url, server, variables)
    is_confined = server.sandbox and not sandbox.mode.turned_off_by

    env = environment.cleaned
    inherited = {name: value for name, value in env.env.items() if name not in _PER_RUN_VARIABLES}
    env = replace(env, env=inherited | own_env)
    if command and not is_confined:
        env = sandbox.program_env(command, env)
    return Launch(
        name=server.name,
        command=command,
        url=url,
        sse=server.sse,
        headers={name: _expand(value, server, variables) for name, value in server.headers.items()},
        process_env=env,
        enter_sandbox=(sandbox.shared.confinement or sandbox).scope if is_confined else None,
        secrets=_secrets(server, url, variables),
        scripts=_scripts(command, env) if command else (),
    )


def _expand(text: str, server: McpServer, variables: Mapping[str, str]) -> str:
    if server.origin is None:
        return text
    braced = _BARE_CONFIG_DIR.sub("${MM_CONFIG_DIR}", text)
    known = {**variables, "MM_CONFIG_DIR": os.path.dirname(server.origin.file)}
    return expand(braced, known, f"{server.origin}: the MCP server {server.name}")


def _secrets(server: McpServer, url: str | None, variables: Mapping[str, str]) -> frozenset[str]:
    secrets = [value.removeprefix("Bearer ") for value in secret_settings(server)]
    secrets += [variables.get(name, "") for name in secret_variables(server)]
    with suppress(ValueError):  # nothing is sent to an address that is not valid
        secrets += secrets_in(urlsplit(url or ""))
    return frozenset(secrets)


def _scripts(command: Sequence[str], env: ProcessEnv) -> tuple[str, ...]:
    program = shutil.which(command[0], path=env.env.get("PATH"))
    scripts = scripts_named(Program(shlex.join(command), Origin("", 0), env.cwd, env.env))
    return tuple(filter(None, [program, *scripts]))
