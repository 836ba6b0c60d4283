"""Reads the `sandbox` key."""

import re
from typing import Literal

from mmd.config.nodes import Node
from mmd.config.rules import read_rules
from mmd.config.shape import SandboxEntry
from mmd.config.suggest import quoted
from mmd.config.values import SandboxSettings
from mmd.network.hosts import parse_rule
from mmd.policy.rule import Rule

_MAX_PORT = 65535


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
    return tuple(_host(host, node.at(index)) for index, host in enumerate(hosts))


def _host(written: str, node: Node) -> str:
    try:
        parse_rule(written)
    except ValueError as error:
        raise node.error(f"{quoted(written)} is not valid: {error}") from None
    return written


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
