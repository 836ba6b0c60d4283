"""Finds matchers and rules that name no tool or callee: a misspelt guard must not be no guard."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import partial
from typing import Literal

from msgspec import Struct

from mmd.config.claude_names import MCP_PREFIX
from mmd.config.hook_events import EVENTS
from mmd.config.matcher import Matcher
from mmd.config.rules import KNOWN_TOOLS
from mmd.config.suggest import nearest, quoted
from mmd.config.values import Agent, Policy, Team
from mmd.errors import ConfigError
from mmd.policy.call import MCP_SEPARATOR, RELAY_TOOL
from mmd.policy.rule import Rule

_TYPO = 0.8  # how alike a name and its misspelling are
_SERVER = re.compile(rf"(\^?)([\w-]+?){MCP_SEPARATOR}")


class _Name(Struct, frozen=True):
    """A rule's tool, or one alternative of a matcher."""

    label: str
    origin: str
    regex: str
    """A regular expression for the name, exact enough to tell its MCP server."""
    fits: Callable[[str], bool]
    kind: Literal["rule", "matcher", "part"] = "rule"

    def is_from(self, file: str | None) -> bool:
        return self.origin.rpartition(":")[0] == file

    @property
    def server(self) -> str | None:
        found = _SERVER.match(self.regex.replace("\\-", "-"))
        return found[2] if found else None

    def names_server(self, server: str) -> bool:
        own = self.server
        return own is None or (server == own if self.regex[0] == "^" else server.endswith(own))

    def error(self, cause: str) -> ConfigError:
        return ConfigError(f"{self.origin}: {self.label} {cause}")


def check_tool_names(guards: Agent | Policy, servers: Collection[str], file: str | None) -> None:
    """Raise `ConfigError` for a name that fits no tool, whatever the MCP servers list.

    An editor can bring more servers, and a shared file can name those that this agent lacks.
    So an unknown server is an error only if `file` names it and it looks like a typo.
    """
    for name in _tool_names(guards):
        if name.server is None:
            if MCP_SEPARATOR not in name.regex:
                is_shared_rule = name.kind == "rule" and not name.is_from(file)
                _check_plain_name(name, may_be_mcp=bool(servers) or is_shared_rule)
        elif any(map(name.names_server, servers)):
            continue
        elif name.regex.lstrip("^").startswith(MCP_PREFIX):
            raise name.error(f"fits no tool: mm names them SERVER__TOOL, without {MCP_PREFIX}")
        elif name.is_from(file) and (meant := _misspelt(name.server, servers)):
            raise name.error(f"fits no MCP server; did you mean {meant}{MCP_SEPARATOR}?")


def _check_plain_name(name: _Name, *, may_be_mcp: bool) -> None:
    """A name without `__` can fit an MCP tool only as a fragment of that tool's name."""
    word = name.regex.strip("^$*")
    is_whole = name.kind == "matcher" or re.fullmatch(r"\^[\w-]+\$", name.regex)
    if is_whole or not may_be_mcp or _misspelt(word, KNOWN_TOOLS):
        cause = "fits no built-in tool, and has no __ as an MCP tool does"
        raise name.error(cause + nearest(word, KNOWN_TOOLS))


def _misspelt(word: str, names: Iterable[str]) -> str | None:
    by_lower = {name.lower(): name for name in names}
    close = get_close_matches(word.lower(), by_lower, 1, _TYPO)
    return by_lower[close[0]] if close else None


def check_callee_names(agent: Agent, below: Collection[Agent] | None) -> None:
    """Raise `ConfigError` for a name in the agent's own file that fits no callee.

    `below` is every agent that it can reach, or None if one of them did not load.
    """
    own = list(agent.callees)
    all_names = None if below is None else [name for member in below for name in member.callees]
    checks = [(name, own) for name in _callee_rules(agent.allow)]
    if all_names is not None and not agent.skills:  # a skill's `mm` has callees of its own
        checks += [(name, all_names) for name in _callee_rules((*agent.ask, *agent.deny))]
    for hook in agent.hooks:
        callees = all_names if hook.inherit else own
        if hook.matcher and EVENTS[hook.event].subject == "ask" and callees is not None:
            origin = f"{hook.origin.file}:{hook.matcher_line}"
            checks += [(name, callees) for name in _alternatives(hook.matcher, origin)]
    for name, callees in checks:
        if name.is_from(agent.file) and not any(map(name.fits, callees)):
            raise name.error(f"fits no callee{nearest(name.regex.strip('^$'), callees)}")


def unmatched_names(
    team: Team, agent: Agent, policy: Policy, tools: Collection[str]
) -> Iterator[str]:
    """Yield a notice for each matcher and rule that none of a session's tools fits."""
    listed = {tool.partition(MCP_SEPARATOR)[0] for tool in tools if MCP_SEPARATOR in tool}
    elsewhere = {
        server.name
        for member in team.members.values()
        if isinstance(member, Agent) and member.file != agent.file
        for server in member.mcp_servers
    }
    for name in (*_tool_names(agent), *_tool_names(policy)):
        if any(map(name.fits, tools)) or any(map(name.names_server, elsewhere)):
            continue
        if name.is_from(agent.file) or (name.server and _misspelt(name.server, listed)):
            hint = nearest(name.regex.strip("^$*"), tools)
            yield f"{name.origin}: {name.label} fits no tool of this session{hint}"


def _tool_names(guards: Agent | Policy) -> Iterator[_Name]:
    """Yield the names that fit no built-in tool."""
    names = [
        name
        for hook in guards.hooks
        if hook.matcher and not hook.claude and EVENTS[hook.event].subject == "tool"
        for name in _alternatives(hook.matcher, f"{hook.origin.file}:{hook.matcher_line}")
    ]
    allow = guards.allow if isinstance(guards, Agent) else ()
    for rule in (*allow, *guards.ask, *guards.deny):
        if rule.tool not in KNOWN_TOOLS and not rule.claude:
            regex = rule.tool if rule.tool.startswith("*") else f"^{rule.tool}"
            fits = partial(fnmatchcase, pat=rule.tool)
            names.append(_Name(f"the rule {quoted(str(rule))}", rule.origin, regex, fits))
    return (name for name in names if not any(map(name.fits, KNOWN_TOOLS)))


def _callee_rules(rules: Iterable[Rule]) -> Iterator[_Name]:
    for rule in rules:
        if rule.tool == RELAY_TOOL and rule.pattern:
            fits = partial(fnmatchcase, pat=rule.pattern)
            yield _Name(f"the rule {quoted(str(rule))}", rule.origin, rule.pattern, fits)


def _alternatives(matcher: Matcher, origin: str) -> Iterator[_Name]:
    whole = f"the matcher {quoted(matcher.source)}"
    for part in matcher.alternatives:
        if part is matcher:
            yield _Name(whole, origin, part.source, part.fits, "matcher")
        else:
            label = f"the part {quoted(part.source)} of {whole}"
            yield _Name(label, origin, part.source, part.fits, "part")
