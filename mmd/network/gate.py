"""Decides which hosts a sandbox reaches, asks a person where it must, and keeps the record."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from enum import Enum
from typing import NamedTuple

from mmd.network.hosts import LOCALHOST, Address, HostPolicy, Reach, Target
from mmd.network.zones import Zone, reach_needed

MAX_OPEN_QUESTIONS = 8
MAX_ATTEMPTS = 64

Permit = Callable[[Target], Awaitable[bool]]
"""Asks a person about a host that is not listed. Being cancelled counts as a no."""


class Refusal(Enum):
    UNLISTED = "is not in `sandbox.network`"
    CEILING = "is outside the `sandbox.network` of a calling agent or of policy"
    THIS_MACHINE = "is this machine, which only `localhost:PORT` in `sandbox.network` reaches"
    SPECIAL = "resolves to a link-local, metadata or reserved address"


class Attempt(NamedTuple):
    """A host that a command asked for."""

    target: Target
    refusal: Refusal | None = None

    @property
    def allowed(self) -> bool:
        return self.refusal is None

    @property
    def remedy(self) -> str | None:
        """Return the `network` entry that would have allowed a refused attempt, if any would."""
        if self.refusal is Refusal.THIS_MACHINE:
            return Target(LOCALHOST, self.target.port).rule
        return self.target.rule if self.refusal is Refusal.UNLISTED else None

    def __str__(self) -> str:
        return f"{self.target} {self.refusal.value if self.refusal else 'is allowed'}"


class HostRefused(ConnectionRefusedError):
    """The gate stopped a connection."""


class Gate:
    """Holds one sandbox's host policy and a person's answers. It lives on the event loop."""

    def __init__(self, policy: HostPolicy, permit: Permit) -> None:
        self.policy = policy
        self._permit = permit
        self._granted: set[str] = set()
        self._denied: set[str] = set()
        self._questions: dict[str, asyncio.Future[bool]] = {}
        self._attempts: dict[Attempt, None] = {}

    async def check_name(self, target: Target) -> None:
        """Raise `HostRefused` unless the host may be looked up, which alone can leak data."""
        if target.host == LOCALHOST and not self.policy.listed(target):
            raise self._refuse(target, Refusal.THIS_MACHINE)
        await self._require(target, Reach.PUBLIC)

    async def choose_addresses(
        self, target: Target, zones: Mapping[Address, Zone]
    ) -> list[Address]:
        """Return the addresses that may be dialled. Raise `HostRefused` if none may."""
        if target.host == LOCALHOST or not zones:
            self._record(Attempt(target))
            return list(zones)
        needs = {
            address: need
            for address, zone in zones.items()
            if (need := reach_needed(target, zone)) is not None
        }
        if not needs:
            own = Zone.THIS_MACHINE in zones.values()
            raise self._refuse(target, Refusal.THIS_MACHINE if own else Refusal.SPECIAL)
        await self._require(target, min(needs.values()))
        self._record(Attempt(target))
        return [address for address, need in needs.items() if need <= self._reach(target)]

    def take_attempts(self) -> list[Attempt]:
        """Return the hosts asked for since the last call. Those denied may be asked about again."""
        attempts = list(self._attempts)
        self._attempts.clear()
        self._denied.clear()
        return attempts

    def withdraw_questions(self) -> None:
        """Cancel what a person has not answered yet, and refuse the connections that wait."""
        for question in self._questions.values():
            question.cancel()

    def _reach(self, target: Target) -> Reach:
        if target.rule in self._granted:
            return self.policy.ceiling(target)
        return self.policy.listed(target)

    async def _require(self, target: Target, need: Reach) -> None:
        if self._reach(target) >= need:
            return
        if self.policy.ceiling(target) < need:
            raise self._refuse(target, Refusal.CEILING)
        if not await self._ask(target):
            raise self._refuse(target, Refusal.UNLISTED)

    async def _ask(self, target: Target) -> bool:
        """Ask once, however many connections wait and however often a program tries again."""
        rule = target.rule
        if rule not in self._questions:
            if rule in self._denied or len(self._denied) >= MAX_ATTEMPTS:
                return False
            if len(self._questions) >= MAX_OPEN_QUESTIONS:
                return False
            self._questions[rule] = asyncio.ensure_future(self._permit(target))
            self._questions[rule].add_done_callback(lambda _: self._note_answer(rule))
        await asyncio.wait([self._questions[rule]])
        return rule in self._granted

    def _note_answer(self, rule: str) -> None:
        question = self._questions.pop(rule)
        if not question.cancelled():
            (self._granted if question.result() else self._denied).add(rule)

    def _refuse(self, target: Target, refusal: Refusal) -> HostRefused:
        attempt = Attempt(target, refusal)
        self._record(attempt)
        return HostRefused(str(attempt))

    def _record(self, attempt: Attempt) -> None:
        # Each kind has its own room, so that many allowed hosts can't hide a refusal.
        if sum(each.allowed == attempt.allowed for each in self._attempts) < MAX_ATTEMPTS:
            self._attempts[attempt] = None
