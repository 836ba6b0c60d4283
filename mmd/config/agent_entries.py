"""Reads an agent's callees, MCP servers, limits and sandbox."""

import re
from typing import Literal

from mmd.config import scalars
from mmd.config.nodes import Node
from mmd.config.rules import read_rules
from mmd.config.shape import CalleeEntry, LimitsEntry, McpEntry, SandboxEntry
from mmd.config.suggest import quoted
from mmd.config.values import Callee, Limits, McpServer, SandboxSettings
from mmd.network.hosts import parse_rule
from mmd.policy.rule import Rule

_MAX_PORT = 65535
_CALLEE_NAME = re.compile(r"\w[\w.-]{0,63}")
_SERVER_NAME = re.compile(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*")


def read_callee(name: str, entry: CalleeEntry) -> Callee:
    node = entry.node
    if not _CALLEE_NAME.fullmatch(name):
        wanted = "up to 64 letters, digits, _, - and ., to work in /ask-NAME"
        raise node.error(f"{quoted(name)} cannot name a callee: use {wanted}")
    scalars.one_of(entry, f"the callee {name}", {"path": (), "command": ("cwd", "sandbox")})
    return Callee(
        name=name,
        origin=node.origin,
        description=entry.description,
        path=entry.path and scalars.file_path(entry.path, node),
        command=entry.command,
        cwd=entry.cwd and scalars.file_path(entry.cwd, node),
        timeout=scalars.seconds(entry.timeout, node.at("timeout")),
        remember=entry.remember,
        sandbox=entry.sandbox,
    )


def read_server(name: str, entry: McpEntry) -> McpServer:
    node, command = entry.node, entry.command
    if not _SERVER_NAME.fullmatch(name):
        wanted = "ASCII letters, digits and -, with single _ between them"
        raise node.error(f"{quoted(name)} cannot name an MCP server: use {wanted}")
    companions = {"command": ("args", "env", "sandbox"), "url": ("headers",)}
    scalars.one_of(entry, f"the server {name}", companions)
    if entry.type and (entry.type == "stdio") != bool(command):
        needed = "url" if command else "command"
        raise node.at("type").error(f"a server of type {entry.type} needs {needed}")
    if entry.url and not entry.url.startswith("${"):
        scalars.check_url(entry.url, node.at("url"))
    scalars.check_headers(entry.headers, node.at("headers"))
    if entry.timeout and entry.timeout < 1000:
        raise node.at("timeout").error("a server's timeout is in milliseconds, and at least 1000")
    if command and "/" in command and not command.startswith("$"):
        command = scalars.file_path(command, node)
    return McpServer(
        name=name,
        command=command,
        args=tuple(entry.args),
        env=entry.env,
        url=entry.url,
        headers=entry.headers,
        origin=node.origin,
        tools=None if entry.tools is None else tuple(entry.tools),
        sandbox=entry.sandbox,
        sse=entry.type == "sse",
        timeout=entry.timeout and entry.timeout / 1000,
    )


def read_limits(entry: LimitsEntry | None) -> Limits:
    if entry is None:
        return Limits()
    node = entry.node
    seconds = None if entry.seconds is None else scalars.seconds(entry.seconds, node.at("seconds"))
    cost = None if entry.cost is None else scalars.dollars(entry.cost, node.at("cost"))
    if cost == 0:
        raise node.at("cost").error("cost must be above zero; remove the key for no limit")
    return Limits(entry.steps, entry.depth, entry.relays, entry.tokens, seconds, cost)


def read_sandbox(
    entry: bool | SandboxEntry | None, node: Node
) -> SandboxSettings | Literal[False] | None:
    if entry is None or entry is False:
        return entry
    if entry is True:
        return SandboxSettings(node.origin)
    return SandboxSettings(
        origin=node.origin,
        write=_paths(entry.write, node.at("write")),
        read=_paths(entry.read, node.at("read")),
        protect=_paths(entry.protect, node.at("protect")),
        read_only=entry.read_only,
        network=_hosts(entry.network, node.at("network")),
        publish=_ports(entry.publish, node.at("publish")),
        outside=_commands(entry.outside, node.at("outside")),
        origins={key: node.at(key).origin for key in node.keys},
    )


def _paths(paths: list[str] | None, node: Node) -> tuple[str, ...] | None:
    if paths is None:
        return None
    for index, path in enumerate(paths):
        if re.search(r"[*?]", path):
            raise node.at(index).error(f"{quoted(path)} has a wildcard; name a file or a folder")
        if re.match(r"\$|~[^/]", path):
            raise node.at(index).error(f"{quoted(path)} is not expanded; only ~/ is")
    return tuple(paths)


def _hosts(hosts: list[str] | None, node: Node) -> tuple[str, ...] | None:
    if hosts is None:
        return None
    for index, host in enumerate(hosts):
        try:
            parse_rule(host)
        except ValueError as error:
            raise node.at(index).error(f"{quoted(host)} is not valid: {error}") from None
    return tuple(hosts)


def _ports(ports: list[int] | None, node: Node) -> tuple[int, ...] | None:
    if ports is None:
        return None
    for index, port in enumerate(ports):
        if port > _MAX_PORT:
            raise node.at(index).error(f"a port is from 1 to {_MAX_PORT}, not {port}")
    return tuple(dict.fromkeys(ports))


def _commands(commands: list[str] | None, node: Node) -> tuple[Rule, ...] | None:
    if commands is None:
        return None
    texts = [text if text.startswith("bash(") else f"bash({text})" for text in commands]
    return read_rules(texts, "allow", node)
