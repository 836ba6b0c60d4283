"""Keeps secrets out of the environment that commands and MCP servers get."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

from msgspec.structs import replace

from mmclient.contract import TOKEN_VARIABLE
from mmd.config.values import Agent, McpServer, Team
from mmd.processes import ProcessEnv
from mmd.variables import secret_headers, variables_in

_ALWAYS_SECRET = re.compile(
    r"SECRET|PASSWORD|PASSWD|PASSPHRASE|_(KEY|TOKEN)$"
    r"|^(SSHPASS|PGPASS|BW_SESSION|OP_SESSION_.*|OTEL_EXPORTER_.*HEADERS)$"
)
# A word such as KEY or PASS has other meanings at the start of a name, as in PASS_THROUGH.
_SECRET_WORD = re.compile(
    r"(TOKEN|APIKEY|_(KEYS?|PASS|PWD|PW|PAT|AUTH|CREDENTIALS?|CREDS|COOKIE|JWT))\d*(_|$)"
    r"|^(KEY|PASS|PAT|AUTH|CREDENTIALS?|CREDS|COOKIE|JWT)_?\d*$"
)
# These say something about a secret, and do not hold one.
_ABOUT_A_SECRET = re.compile(
    r"_(FILE|PATH|DIR|HOME|SOCK|URL|URI|HOST|ENDPOINT|DOMAIN|ID|NAME|USER|TYPE|MODE|METHOD"
    r"|PROVIDER|HELPER|COMMAND|PREFIX|ISSUER|ALGORITHM|LIMIT|SIZE|LENGTH|COUNT|TTL|TIMEOUT)$"
    r"|^GIT_CONFIG_KEY_\d+$|^GOOGLE_APPLICATION_CREDENTIALS$"
)
# Digits before a `;` or a `,` are a port, as in `jdbc:sqlserver://db:1433;user=me@corp`.
_URL_PASSWORD = re.compile(r'(://[^\s/?#":]*):(?!\d+[;,])[^\s/?#"]*@')
_NO_CREDENTIALS = re.compile(
    r"unauthori[sz]ed|authenticat|credential|\blog ?in\b|api.?key|\b40[13]\b", re.IGNORECASE
)
_NAMES_CACHED = 1024
_TEAMS_CACHED = 4  # or each of many callees would look through the whole team
_SHORTEST_KEY = 16  # a stand-in such as "ollama" may well be the value of another variable


@lru_cache(_NAMES_CACHED)
def is_secret_name(name: str) -> bool:
    """Return whether a variable of this name is likely to hold a credential."""
    name = name.upper().replace("-", "_")
    if _ALWAYS_SECRET.search(name):
        return True
    return bool(_SECRET_WORD.search(name)) and not _ABOUT_A_SECRET.search(name)


def secret_settings(server: McpServer) -> list[str]:
    """Return the values in a server's `env` and `headers` that are named like secrets."""
    in_env = [value for name, value in server.env.items() if is_secret_name(name)]
    return in_env + secret_headers(server.headers)


def secret_variables(server: McpServer) -> set[str]:
    """Return the variables that a server gets a secret from, whatever they are called."""
    settings = [*server.args, server.url or "", *server.env.values(), *server.headers.values()]
    named_like_secrets = filter(is_secret_name, variables_in(settings))
    return {*variables_in(secret_settings(server)), *named_like_secrets}


@lru_cache(_TEAMS_CACHED)
def keys_of(team: Team) -> frozenset[str]:
    """Return the variables in which any agent of the team keeps a key."""
    names: set[str] = set()
    for agent in team.members.values():
        if isinstance(agent, Agent):
            names.update(*map(secret_variables, agent.mcp_servers))
            if agent.model:
                names.update(variables_in(secret_headers(agent.model.headers)))
            if agent.model and agent.model.api_key_env:
                names.add(agent.model.api_key_env)
    return frozenset(names)


class CommandEnvironment:
    """A client's environment, less its secrets. Nothing is worked out until a tool needs it."""

    def __init__(
        self, client: ProcessEnv, hidden: Collection[str], pass_env: Collection[str]
    ) -> None:
        self.client = client
        self._hidden = hidden
        self._pass_env = pass_env
        self._reported: set[str] = set()

    @cached_property
    def withheld(self) -> list[str]:
        """The hidden variables, their copies, and those named like secrets, less `passEnv`."""
        variables = self.client.env
        values = (variables.get(name, "") for name in self._hidden if not self._is_passed(name))
        keys = {value for value in values if len(value) >= _SHORTEST_KEY}
        return sorted(
            name
            for name, value in variables.items()
            if (name in self._hidden or value in keys or is_secret_name(name))
            and not self._is_passed(name)
            and name != TOKEN_VARIABLE  # each command gets one of its own
        )

    @cached_property
    def cleaned(self) -> ProcessEnv:
        """The environment without the withheld variables, or the passwords in addresses."""
        left_out = {TOKEN_VARIABLE, *self.withheld}
        variables = {
            name: value if self._is_passed(name) else _without_passwords(name, value)
            for name, value in self.client.env.items()
            if name not in left_out
        }
        return replace(self.client, env=variables)

    def newly_missed(self, command: str, failure: str) -> list[str]:
        """Return the withheld variables that a command may have needed, each only once.

        `failure` is the command's output if it failed.
        """
        untold = [name for name in self.withheld if name not in self._reported]
        clues = f"{command}\n{failure}"
        names = [n for n in untold if n in clues and re.search(rf"\b{re.escape(n)}\b", clues)]
        if untold and not names and _NO_CREDENTIALS.search(failure):
            names = untold
        self._reported.update(names)
        return names

    def _is_passed(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._pass_env)


def _without_passwords(name: str, value: str) -> str:
    """Remove the password from an address. Without the rest, a program would use its default.

    A proxy keeps its login, without which no command could reach the network.
    """
    return value if name.lower().endswith("proxy") else _URL_PASSWORD.sub(r"\1@", value)
