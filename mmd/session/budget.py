"""An agent's `limits`, counted over the whole tree below it for one question."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any

from msgspec.structs import asdict

from mmd.config.values import DEFAULT_LIMITS, Limits
from mmd.errors import LimitReached
from mmd.messages import Usage

_REPLY_TOKENS = 16_384
"""The room that is reserved for the reply to a request in flight."""


@lru_cache
def with_defaults(limits: Limits) -> Limits:
    """Defaults are for the top agent alone: in a callee they would undo a raised limit."""
    chosen = {name: value for name, value in asdict(limits).items() if value is not None}
    return Limits(**asdict(DEFAULT_LIMITS) | chosen)


def limit_reached(agent: str, name: str, limit: float, used: float) -> LimitReached:
    return LimitReached(
        f"{agent} reached its {name} limit: {used:.10g} used of {limit:.10g} (limits.{name})"
    )


class Budget:
    """One turn's limits. What it spends also counts against every budget above it."""

    def __init__(self, agent: str, limits: Limits, depth: int, above: "Budget | None") -> None:
        self._agent = agent
        self._limits = limits
        self._depth = depth
        self._above = above._with_above if above else ()
        self.used: dict[str, float] = {"steps": 0, "relays": 0, "tokens": 0, "cost": 0}
        self._in_flight: dict[Budget, int] = {}
        """The tokens that are reserved for each running request, by the budget of its turn."""
        self._largest_request = 0
        self._highest_price = 0.0
        """In dollars a token."""
        self._request_ended = asyncio.Event()

    @property
    def _with_above(self) -> "tuple[Budget, ...]":
        return (self, *self._above)

    @property
    def limits_cost(self) -> bool:
        return any(budget._limits.cost is not None for budget in self._with_above)

    def require_tokens(self, uncounted: int = 0) -> None:
        """Raise `LimitReached` if the tokens or the money are spent."""
        self._require("tokens", uncounted)
        self._require("cost")

    def require_request(self) -> None:
        self.require_tokens()
        self._require("steps")

    def require_depth(self, depth: int) -> None:
        for budget in self._with_above:
            limit = budget._limits.depth
            if limit is not None and depth - budget._depth > limit:
                raise limit_reached(budget._agent, "depth", limit, limit)

    @asynccontextmanager
    async def request(self, tokens: int, *, is_step: bool = True) -> AsyncIterator[None]:
        """Admit a request of about `tokens`, once those in flight leave room for it.

        So parallel requests overshoot a limit by about one request, as sequential ones do.
        """
        capped = [budget for budget in self._with_above if budget._caps_usage]
        # A callee that turns out to make its requests here no longer needs its own reservation.
        for budget in capped:
            budget._release(*self._above)
        while full := next((budget for budget in capped if not budget._has_room(tokens)), None):
            full._request_ended.clear()
            await full._request_ended.wait()
        self.require_request()
        self.count("steps", is_step)
        for budget in capped:
            budget._in_flight[self] = budget._reservation(tokens)
        try:
            yield
        finally:
            for budget in capped:
                budget._release(self)

    def start_relay(self, depth: int) -> None:
        self.require_depth(depth)
        self._require("relays")
        self.count("relays", 1)

    def spend(self, usage: Usage) -> None:
        cost = usage.cost or 0
        for budget in self._with_above:
            budget.used["tokens"] += usage.total
            budget.used["cost"] += cost
            budget._largest_request = max(budget._largest_request, usage.total)
            budget._highest_price = max(budget._highest_price, cost / (usage.total or 1))

    def count(self, name: str, amount: int) -> None:
        for budget in self._with_above:
            budget.used[name] += amount

    def remaining(self, depth: int) -> Limits:
        """Return what is left for an agent at `depth` that keeps its own count."""
        left: dict[str, Any] = {}
        for budget in self._with_above:
            for name, used in (budget.used | {"depth": depth - budget._depth}).items():
                if (limit := getattr(budget._limits, name)) is not None:
                    left[name] = max(0, min(limit - used, left.get(name, limit)))
        return Limits(**left)

    @property
    def _caps_usage(self) -> bool:
        return self._limits.tokens is not None or self._limits.cost is not None

    def _reservation(self, tokens: int) -> int:
        return max(tokens + _REPLY_TOKENS, self._largest_request)

    def _has_room(self, tokens: int) -> bool:
        if not self._in_flight:
            return True
        reserved = sum(self._in_flight.values()) + self._reservation(tokens)
        needs = {"tokens": reserved, "cost": reserved * (self._highest_price or math.inf)}
        return all(
            self.used[name] + need <= limit
            for name, need in needs.items()
            if (limit := getattr(self._limits, name)) is not None
        )

    def _release(self, *requesters: "Budget") -> None:
        for requester in requesters:
            if self._in_flight.pop(requester, None):
                self._request_ended.set()

    def _require(self, name: str, uncounted: int = 0) -> None:
        for budget in self._with_above:
            limit = getattr(budget._limits, name)
            used = budget.used[name] + uncounted
            if limit is not None and used >= limit:
                raise limit_reached(budget._agent, name, limit, used)
