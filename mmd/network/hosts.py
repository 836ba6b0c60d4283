"""Host names, and the `network` rules that match them. Nothing here touches the network."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

LOCALHOST = "localhost"
WEB_PORTS = (80, 443)
MAX_NAME_LENGTH = 253

_AUTHORITY = re.compile(r"(\[[^\]]*\]|[^:\[\]]*)(?::([0-9]{1,5}))?")
_LABEL = re.compile(r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_LOCALHOST_ALIASES = ("127.0.0.1", "::1")
_FORMS = 'write `host`, `host:port`, `*.domain`, `localhost:PORT` or "*"'

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class Reach(IntEnum):
    """Which addresses a host may have. Each level includes the one before."""

    NONE = 0
    PUBLIC = 1
    PRIVATE = 2


class Target(NamedTuple):
    """A port of a host. The host has one spelling, for the rules and the resolver alike."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"{self._bracketed}:{self.port}"

    @property
    def rule(self) -> str:
        """Return the `network` entry that allows this target."""
        if self.port in WEB_PORTS and self.host != LOCALHOST:
            return self._bracketed
        return str(self)

    @property
    def address(self) -> Address | None:
        """Return the host as an IP address, or None if it is a name."""
        return _as_address(self.host)

    @property
    def _bracketed(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host


class HostRule(NamedTuple):
    """One entry of `network`. Its pattern is a host, `*.domain` or `*`."""

    pattern: str
    port: int | None

    def reach(self, target: Target) -> Reach:
        """Return how far this rule lets a connection to the target go."""
        if self.pattern == "*":
            matches = target.host != LOCALHOST and self.port in (None, target.port)
            return Reach.PUBLIC if matches else Reach.NONE
        if target.port not in ((self.port,) if self.port else WEB_PORTS):
            return Reach.NONE
        if self.pattern.startswith("*."):
            matches = target.host.endswith(self.pattern[1:])
        else:
            matches = target.host == self.pattern
        return Reach.PRIVATE if matches else Reach.NONE


class HostPolicy:
    """An agent's `network` entries, under the ceilings of its callers and of policy."""

    def __init__(self, entries: Iterable[str], ceilings: Iterable[Iterable[str]] = ()) -> None:
        self._rules = [parse_rule(entry) for entry in entries]
        self._ceilings = [[parse_rule(entry) for entry in ceiling] for ceiling in ceilings]

    def listed(self, target: Target) -> Reach:
        """Return how far a connection may go with nobody asked."""
        return min(_widest(self._rules, target), self.ceiling(target))

    def ceiling(self, target: Target) -> Reach:
        """Return how far a connection may go after a person's yes."""
        return min((_widest(rules, target) for rules in self._ceilings), default=Reach.PRIVATE)

    def forwarded_ports(self) -> list[int]:
        """Return the ports of the `localhost:PORT` entries that every ceiling has too."""
        ports = {rule.port for rule in self._rules if rule.pattern == LOCALHOST and rule.port}
        return sorted(port for port in ports if self.listed(Target(LOCALHOST, port)))


def parse_rule(entry: str) -> HostRule:
    """Parse an entry of `network`. Raise `ValueError` with what is wrong."""
    if "/" in entry:
        raise ValueError(f"it has a scheme or a path; {_FORMS}")
    host, port = _split(entry)
    if host == "*":
        return HostRule(host, port)
    if "*" in host.removeprefix("*."):
        raise ValueError(f"`*` can only stand alone or before a domain; {_FORMS}")
    if host.startswith("*."):
        domain = _normalize(host[2:])
        if domain == LOCALHOST or _as_address(domain):
            raise ValueError(f"`*.` must be followed by a domain; {_FORMS}")
        return HostRule(f"*.{domain}", port)
    host = _normalize(host)
    address = _as_address(host)
    if address and (address.is_loopback or address.is_unspecified):
        raise ValueError("it is this machine; write `localhost:PORT`")
    if host == LOCALHOST and port is None:
        raise ValueError("a service of this machine needs its port; write `localhost:PORT`")
    return HostRule(host, port)


def parse_target(authority: str, default_port: int | None = None) -> Target:
    """Parse the `host:port` of a request. Raise `ValueError` with what is wrong."""
    host, port = _split(authority)
    port = port or default_port
    if port is None:
        raise ValueError("it has no port")
    return Target(_normalize(host), port)


def _widest(rules: list[HostRule], target: Target) -> Reach:
    return max((rule.reach(target) for rule in rules), default=Reach.NONE)


def _split(authority: str) -> tuple[str, int | None]:
    parts = _AUTHORITY.fullmatch(authority)
    if not parts:
        raise ValueError("it is not `host` or `host:port`; an IPv6 address goes in brackets")
    port = int(parts[2]) if parts[2] else None
    if port is not None and not 0 < port < 1 << 16:
        raise ValueError("its port is not between 1 and 65535")
    return parts[1], port


def _normalize(host: str) -> str:
    if not host.isascii():
        raise ValueError("its name is not ASCII; use the `xn--` form")
    host = host.lower()
    host = _normalize_ipv6(host[1:-1]) if host.startswith("[") else _normalize_name(host)
    if host in _LOCALHOST_ALIASES or host.endswith(f".{LOCALHOST}"):
        return LOCALHOST
    return host


def _normalize_ipv6(text: str) -> str:
    address = _as_address(text)
    if not isinstance(address, ipaddress.IPv6Address) or address.scope_id:
        raise ValueError("it is not a valid IPv6 address")
    return str(address.ipv4_mapped or address)


def _normalize_name(text: str) -> str:
    name = text.removesuffix(".")
    labels = name.split(".")
    if len(name) > MAX_NAME_LENGTH or not all(map(_LABEL.fullmatch, labels)):
        raise ValueError("it is not a valid host name")
    # A resolver takes `127.1`, `0x7f000001` and `0177.0.0.1` for addresses.
    if _NUMBER.fullmatch(labels[-1]) and not _as_address(name):
        raise ValueError("it is not a valid IPv4 address")
    return name


def _as_address(host: str) -> Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None
