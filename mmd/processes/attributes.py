"""What a client's commands would inherit from it, and how the daemon gives them the same."""

import os
import resource
import signal
from contextlib import suppress
from functools import cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from mmclient import platform

_UNLIMITED = 2**63 - 1
_DEFAULT_OPEN_FILES = 1024
_ENOUGH_OPEN_FILES = 1 << 16
_LIMITS = (
    resource.RLIMIT_AS,
    resource.RLIMIT_CORE,
    resource.RLIMIT_CPU,
    resource.RLIMIT_DATA,
    resource.RLIMIT_FSIZE,
    resource.RLIMIT_NOFILE,
    resource.RLIMIT_NPROC,
    resource.RLIMIT_STACK,
)

_Amount = Annotated[int, Meta(ge=0)]


class Limit(Struct, frozen=True, array_like=True):
    resource: int
    soft: _Amount = _UNLIMITED
    hard: _Amount = _UNLIMITED


class ProcessAttributes(Struct, frozen=True, rename="camel"):
    """The fields of `platform.describe_process`."""

    confinement: str
    nice: Annotated[int, Meta(ge=-20, le=19)]
    limits: tuple[Limit, ...]
    cpus: frozenset[Annotated[int, Meta(ge=0, lt=1 << 16)]]
    ignores_hangup: bool

    @property
    def is_confined_like_daemon(self) -> bool:
        return self.confinement == daemon_attributes().confinement

    @property
    def is_within_daemon_limits(self) -> bool:
        """Whether the daemon can give a child these. It cannot raise its own limits or priority."""
        own = daemon_attributes()
        return own.nice <= max(self.nice, 0) and all(
            _needed(limit) <= own.limits[limit.resource].hard
            for limit in self.limits
            if limit.resource in _LIMITS
        )

    def apply(self) -> None:
        """Make these the attributes of this process, a child that is about to run its program."""
        os.setpriority(os.PRIO_PROCESS, 0, self.nice)
        with suppress(OSError):  # the daemon's control group has none of those CPUs
            platform.use_cpus(self.cpus)
        if self.ignores_hangup:
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        for limit in self.limits:
            amounts = (_for_system(limit.soft), _for_system(limit.hard))
            resource.setrlimit(limit.resource, amounts)


@cache
def daemon_attributes() -> ProcessAttributes:
    return msgspec.convert(platform.describe_process(), ProcessAttributes)


def child_attributes(client: ProcessAttributes | None) -> ProcessAttributes | None:
    """Return what a client's children must change, or None if they can inherit the daemon's."""
    if client is None:
        return None
    own = daemon_attributes()
    reachable = (_reachable(limit) for limit in client.limits if limit.resource in _LIMITS)
    wanted = ProcessAttributes(
        confinement=own.confinement,
        nice=max(client.nice, own.nice),
        limits=tuple(limit for limit in reachable if limit != own.limits[limit.resource]),
        cpus=client.cpus,
        ignores_hangup=client.ignores_hangup,
    )
    return None if wanted == msgspec.structs.replace(own, limits=()) else wanted


def _needed(limit: Limit) -> int:
    # Programs such as Node raise this limit as far as it goes, without any need.
    is_open_files = limit.resource == resource.RLIMIT_NOFILE
    return min(limit.soft, _ENOUGH_OPEN_FILES) if is_open_files else limit.soft


def _reachable(limit: Limit) -> Limit:
    own = daemon_attributes().limits[limit.resource]
    hard = min(limit.hard, own.hard)
    # Nobody chose the system's default, and going back to it would slow every command's start.
    is_default = (limit.resource, limit.soft) == (resource.RLIMIT_NOFILE, _DEFAULT_OPEN_FILES)
    return Limit(limit.resource, min(own.soft if is_default else limit.soft, hard), hard)


def _for_system(amount: int) -> int:
    return resource.RLIM_INFINITY if amount >= _UNLIMITED else amount
