"""Looking up and connecting. Every function here blocks."""

import ipaddress
import itertools
import os
import selectors
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from errno import EINPROGRESS

from mmd.network.hosts import Address
from mmd.network.zones import Zone, zone_of

CONNECT_SECONDS = 30
MAX_ADDRESSES = 8
LOOPBACK = (ipaddress.ip_address("127.0.0.1"), ipaddress.ip_address("::1"))
_HEAD_START_SECONDS = 0.25


def resolve(name: str) -> list[Address]:
    """Return a name's addresses, or none if it has none."""
    if name.endswith(".invalid"):  # RFC 6761 says to ask no server
        return []
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        return []
    return list(dict.fromkeys(ipaddress.ip_address(info[4][0]) for info in found))


def locate(address: Address) -> Zone:
    """Classify an address, with those of this machine's interfaces as its own."""
    zone = zone_of(address)
    return Zone.THIS_MACHINE if zone is Zone.THIS_MACHINE or _is_own(address) else zone


def connect(addresses: Sequence[Address], port: int) -> socket.socket:
    """Connect to whichever address answers first. Each gets a head start on the next."""
    waiting = _alternate_families(addresses)[:MAX_ADDRESSES]
    deadline = time.monotonic() + CONNECT_SECONDS
    errors: list[OSError] = []
    with ExitStack() as attempts, selectors.DefaultSelector() as pending:
        while waiting or pending.get_map():
            if waiting:
                try:
                    attempt = attempts.enter_context(_start_connecting(waiting.pop(0), port))
                except OSError as error:
                    errors.append(error)
                    continue
                pending.register(attempt, selectors.EVENT_WRITE, attempt)
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"no connection within {CONNECT_SECONDS} s")
            for key, _ in pending.select(_HEAD_START_SECONDS if waiting else left):
                attempt = pending.unregister(key.fileobj).data
                if not (number := attempt.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)):
                    return prepare(attempt.dup())
                errors.append(OSError(number, os.strerror(number)))
    raise errors[0] if errors else OSError("its name was not found")


def prepare(connection: socket.socket) -> socket.socket:
    """Make a connected socket blocking, quick with small writes, and aware of a dead peer."""
    connection.settimeout(CONNECT_SECONDS)
    with suppress(OSError):  # it may be closed already, which the first read will show
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def family_of(address: Address) -> socket.AddressFamily:
    return socket.AF_INET if address.version == 4 else socket.AF_INET6


def _start_connecting(address: Address, port: int) -> socket.socket:
    attempt = socket.socket(family_of(address))
    attempt.setblocking(False)
    number = attempt.connect_ex((str(address), port))
    if number not in (0, EINPROGRESS):
        attempt.close()
        raise OSError(number, os.strerror(number))
    return attempt


def _alternate_families(addresses: Sequence[Address]) -> list[Address]:
    first = [each for each in addresses if each.version == addresses[0].version]
    second = [each for each in addresses if each not in first]
    return [each for pair in itertools.zip_longest(first, second) for each in pair if each]


def _is_own(address: Address) -> bool:
    """Tell whether this machine can send from the address. Nothing is sent to find out."""
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address
    with suppress(OSError), socket.socket(family_of(address), socket.SOCK_DGRAM) as probe:
        probe.bind((str(address), 0))
        probe.connect(probe.getsockname())  # `ip_nonlocal_bind` lets any bind pass
        return True
    return False
