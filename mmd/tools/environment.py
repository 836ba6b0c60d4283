"""The environment that a tool's commands and servers see."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from mmd.config.values import Agent, McpServer, Team
from mmd.processes import ProcessEnv

VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET_NAME = re.compile(r"[_-](KEY|TOKEN)$|SECRET|PASSWORD", re.IGNORECASE)
_SECRET_HEADER = re.compile(r"AUTH|COOKIE|KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
# Digits before a `;` or a `,` are a port, as in `jdbc:sqlserver://db:1433;user=me@corp`.
_URL_PASSWORD = re.compile(r'(://[^\s/?#":]*):(?!\d+[;,])[^\s/?#"]*@')
_TEAMS_REMEMBERED = 4  # each of many callees would look through them all
_SHORTEST_KEY = 16  # a stand-in such as "ollama" may well be the value of another variable


def secret_settings(server: McpServer) -> list[str]:
    """The values in a server's `env` and `headers` that are named like secrets."""
    return [value for name, value in server.env.items() if _SECRET_NAME.search(name)] + [
        value for name, value in server.headers.items() if _SECRET_HEADER.search(name)
    ]


def secret_variables(server: McpServer) -> set[str]:
    """The variables that a server gets a secret from, whatever they are called."""
    named = VARIABLE.findall(" ".join([*server.env.values(), *server.headers.values()]))
    filling = VARIABLE.findall(" ".join(secret_settings(server)))
    return {*filling, *filter(_SECRET_NAME.search, named)}


@lru_cache(_TEAMS_REMEMBERED)
def keys_of(team: Team) -> frozenset[str]:
    """The variables in which any agent of the team keeps a key."""
    names: set[str] = set()
    for agent in team.members.values():
        if isinstance(agent, Agent):
            names.update(*map(secret_variables, agent.mcp_servers))
            if agent.model and agent.model.api_key_env:
                names.add(agent.model.api_key_env)
    return frozenset(names)


def without_secrets(
    place: ProcessEnv, hidden: Collection[str], passed: Collection[str]
) -> ProcessEnv:
    """Leave out `hidden`, their copies and what looks like a secret, but for `passed` globs."""

    def is_passed(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in passed)

    keys = _keys(place.env, [name for name in hidden if not is_passed(name)])
    env = {
        name: value if is_passed(name) else _without_passwords(name, value)
        for name, value in place.env.items()
        if not (name in hidden or value in keys or _SECRET_NAME.search(name)) or is_passed(name)
    }
    return ProcessEnv(place.cwd, env, place.umask)


def _without_passwords(name: str, value: str) -> str:
    """The rest of an address stays: with no variable, a program would turn to its default server.

    A proxy keeps its login, without which no command could reach the network.
    """
    return value if name.lower().endswith("proxy") else _URL_PASSWORD.sub(r"\1@", value)


def _keys(env: Mapping[str, str], names: Collection[str]) -> set[str]:
    return {env[name] for name in names if len(env.get(name, "")) >= _SHORTEST_KEY}
