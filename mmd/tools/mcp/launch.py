"""All that decides how an MCP server is reached. Sessions with equal launches share a server."""

import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from msgspec import Struct

from mmclient.contract import TOKEN_VARIABLE
from mmd.config.values import McpServer
from mmd.errors import ConfigError
from mmd.masking import secrets_in
from mmd.processes import ProcessEnv
from mmd.reaper import MARK_VARIABLE
from mmd.tools.environment import VARIABLE, secret_settings, secret_variables

Pairs = frozenset[tuple[str, str]]

_FLEETING = {TOKEN_VARIABLE, MARK_VARIABLE, "_", "OLDPWD"}
"""These differ between two runs from one shell, and would keep a server from being shared."""


class Launch(Struct, frozen=True):
    name: str
    command: tuple[str, ...]
    url: str | None
    headers: Pairs
    cwd: str
    env: Pairs
    umask: int
    secrets: frozenset[str]
    """What its errors must never repeat."""

    @property
    def place(self) -> ProcessEnv:
        return ProcessEnv(self.cwd, dict(self.env), self.umask)


def plan_launch(server: McpServer, variables: Mapping[str, str], place: ProcessEnv) -> Launch:
    """`${VAR}` comes from `variables`, secrets and all. The server inherits only `place`."""

    def value_of(reference: re.Match[str]) -> str:
        if reference[1] not in variables:
            raise ConfigError(
                f"{server.origin}: the MCP server {server.name} needs {reference[0]}, "
                "which is not set"
            )
        return variables[reference[1]]

    def expand(values: Mapping[str, str]) -> Mapping[str, str]:
        if server.origin is None:
            return values
        return {name: VARIABLE.sub(value_of, value) for name, value in values.items()}

    inherited = {name: value for name, value in place.env.items() if name not in _FLEETING}
    return Launch(
        server.name,
        (server.command, *server.args) if server.command else (),
        server.url,
        frozenset(expand(server.headers).items()),
        place.cwd,
        frozenset({**inherited, **expand(server.env)}.items()),
        place.umask,
        _secrets(server, variables),
    )


def _secrets(server: McpServer, variables: Mapping[str, str]) -> frozenset[str]:
    written = [value.removeprefix("Bearer ") for value in secret_settings(server)]
    secrets = [*written, *(variables.get(name, "") for name in secret_variables(server))]
    with suppress(ValueError):  # nothing is sent to an address that is not valid
        secrets += secrets_in(urlsplit(server.url or ""))
    return frozenset(secrets)
