"""An agent's callees, servers, limits and `allow` rules, checked."""

import re
from fnmatch import fnmatchcase

from mmd.config import scalars
from mmd.config.hook_entries import KNOWN_TOOLS
from mmd.config.nodes import Node
from mmd.config.shape import AgentFile, CalleeEntry, LimitsEntry, McpEntry
from mmd.config.suggest import nearest, quoted
from mmd.config.values import MCP_SEPARATOR, RELAY_TOOL, AllowRule, Callee, Limits, McpServer

_CALLEE_NAME = re.compile(r"\w[\w.-]{0,63}")
_SERVER_NAME = re.compile(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*")
_RULE = re.compile(r"([^\s(),]+) ?(?:\((.+)\))?", re.DOTALL)


def read_callee(name: str, entry: CalleeEntry) -> Callee:
    node = entry.node
    if not _CALLEE_NAME.fullmatch(name):
        wanted = "up to 64 letters, digits, _, - and ., to work in /ask-NAME"
        raise node.error(f"{quoted(name)} cannot name a callee: use {wanted}")
    scalars.one_of(entry, f"the callee {name}", {"path": (), "command": ("cwd",)})
    return Callee(
        name=name,
        origin=node.origin,
        description=entry.description,
        path=entry.path and scalars.file_path(entry.path, node),
        command=entry.command,
        cwd=entry.cwd and scalars.file_path(entry.cwd, node),
        timeout=scalars.seconds(entry.timeout, node.at("timeout")),
        remember=entry.remember,
    )


def read_server(name: str, entry: McpEntry) -> McpServer:
    node, command = entry.node, entry.command
    if not _SERVER_NAME.fullmatch(name):
        wanted = "ASCII letters, digits and -, with single _ between them"
        raise node.error(f"{quoted(name)} cannot name an MCP server: use {wanted}")
    scalars.one_of(entry, f"the server {name}", {"command": ("args", "env"), "url": ("headers",)})
    scalars.check_url(entry.url, node.at("url"))
    if command and "/" in command:
        command = scalars.file_path(command, node)
    args = tuple(entry.args)
    return McpServer(name, command, args, entry.env, entry.url, entry.headers, node.origin)


def read_limits(entry: LimitsEntry | None) -> Limits:
    if entry is None:
        return Limits()
    written = entry.seconds
    seconds = None if written is None else scalars.seconds(written, entry.node.at("seconds"))
    return Limits(entry.steps, entry.depth, entry.relays, entry.tokens, seconds)


def read_rule(text: str, node: Node, file: AgentFile) -> AllowRule:
    if not (found := _RULE.fullmatch(text.strip())):
        wanted = 'TOOL or "TOOL(PATTERN)", in quotes if it holds a comma'
        raise node.error(f"{quoted(text)} is not a rule: write {wanted}")
    tool, pattern = found.groups()
    tools = (*KNOWN_TOOLS, *(f"{name}{MCP_SEPARATOR}*" for name in file.mcp_servers))
    # An editor can bring servers that the file does not name.
    if MCP_SEPARATOR not in tool and not any(fnmatchcase(name, tool) for name in tools):
        raise node.error(f"unknown tool {quoted(tool)} in allow{nearest(tool, tools)}")
    if pattern and MCP_SEPARATOR in tool:
        raise node.error(f"a rule for an MCP tool takes no pattern; write {tool} alone")
    callees = file.mm_configs
    if pattern and tool == RELAY_TOOL and not any(fnmatchcase(name, pattern) for name in callees):
        raise node.error(f"{quoted(pattern)} in allow fits no callee{nearest(pattern, callees)}")
    return AllowRule(tool, pattern)
