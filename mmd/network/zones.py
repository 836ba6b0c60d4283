"""Where an IP address leads, and how much reach it takes to go there."""

import ipaddress
from enum import Enum
from ipaddress import IPv4Address, IPv6Address

from mmd.network.hosts import Address, Reach, Target

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_THIS_NETWORK = ipaddress.ip_network("0.0.0.0/8")
_METADATA_SERVICES = frozenset(
    map(
        ipaddress.ip_address,
        # Those outside the link-local ranges: Alibaba, Azure, Oracle, AWS and Google.
        ["100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254", "fd20:ce::254"],
    )
)


class Zone(Enum):
    PUBLIC = "a public address"
    PRIVATE = "a private address"
    SPECIAL = "a link-local, metadata or reserved address"
    THIS_MACHINE = "an address of this machine"


def zone_of(address: Address) -> Zone:
    """Classify an address by its number alone, which can't tell this machine's interfaces."""
    address = _embedded_ipv4(address) or address
    if address.is_loopback or address.is_unspecified or address in _THIS_NETWORK:
        return Zone.THIS_MACHINE
    if address.is_link_local or address.is_multicast or address.is_reserved:
        return Zone.SPECIAL
    if address in _METADATA_SERVICES:
        return Zone.SPECIAL
    if isinstance(address, IPv6Address) and address.is_site_local:
        return Zone.PRIVATE
    return Zone.PUBLIC if address.is_global else Zone.PRIVATE


def reach_needed(target: Target, zone: Zone) -> Reach | None:
    """Return the reach that allows a target's address in this zone, or None if none does."""
    if zone is Zone.PUBLIC:
        return Reach.PUBLIC
    # Whoever owns a name chooses its address, so a special one must be asked for by number.
    if zone is Zone.PRIVATE or (zone is Zone.SPECIAL and target.address):
        return Reach.PRIVATE
    return None


def _embedded_ipv4(address: Address) -> IPv4Address | None:
    if isinstance(address, IPv4Address):
        return None
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour
