"""How an MCP server is started or reached. Sessions with equal launches share a server."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from mmd.config.values import McpServer
from mmd.masking import secrets_in
from mmd.messages import ToolSpec
from mmd.processes import ProcessEnv
from mmd.reaper import MARK_VARIABLE
from mmd.tools.environment import secret_settings, secret_variables
from mmd.variables import expand

# These differ between two runs from one shell, and would keep a server from being shared.
_PER_RUN_VARIABLES = {MARK_VARIABLE, "_", "OLDPWD"}
_BARE_CONFIG_DIR = re.compile(r"\$MM_CONFIG_DIR\b")
_SCRIPT = re.compile(r"""[^\s"'=;]+\.(?:py|[mc]?[jt]s|sh|rb|php|pl|lua|jar|go)\b""")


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


def plan_launch(server: McpServer, variables: Mapping[str, str], env: ProcessEnv) -> Launch:
    """Take `${VAR}` from `variables`, secrets included. The server inherits only `env`."""
    own_env = {name: _expand(value, server, variables) for name, value in server.env.items()}
    inherited = {name: value for name, value in env.env.items() if name not in _PER_RUN_VARIABLES}
    env = replace(env, env=inherited | own_env)
    words = (server.command, *server.args) if server.command else ()
    command = tuple(_expand(word, server, {**variables, **own_env}) for word in words)
    url = server.url and _expand(server.url, server, variables)
    return Launch(
        name=server.name,
        command=command,
        url=url,
        sse=server.sse,
        headers={name: _expand(value, server, variables) for name, value in server.headers.items()},
        process_env=env,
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
    """Leave out data files, such as a database: the server itself changes those."""
    program, *arguments = command
    paths = [program if "/" in program else shutil.which(program, path=env.env.get("PATH"))]
    for before, argument in zip(command, arguments, strict=False):
        if before == "-m":  # a Python module
            argument = f"{argument.replace('.', '/')}.py"
        if named := _SCRIPT.findall(argument):
            paths += [argument, *named]  # one path with spaces in it, or a shell's line
    return tuple(os.path.join(env.cwd, path) for path in dict.fromkeys(paths) if path)
