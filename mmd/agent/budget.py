"""An agent's `limits`, counted over the whole tree below it for one question."""

from msgspec.structs import asdict

from mmd.config.values import DEFAULT_LIMITS, Limits
from mmd.errors import LimitReached

_COUNTED = ("steps", "relays", "tokens")


def with_defaults(limits: Limits) -> Limits:
    """Defaults are for the top agent alone: in a callee they would undo a raised limit."""
    chosen = {name: value for name, value in asdict(limits).items() if value is not None}
    return Limits(**asdict(DEFAULT_LIMITS) | chosen)


class Budget:
    def __init__(self, agent: str, limits: Limits, depth: int, above: "Budget | None") -> None:
        self._agent, self._limits, self._depth = agent, limits, depth
        self._above = above._chain if above else ()
        self._used = dict.fromkeys(_COUNTED, 0)

    @property
    def _chain(self) -> "tuple[Budget, ...]":
        return (self, *self._above)

    def require_tokens(self, uncounted: int = 0) -> None:
        self._require("tokens", uncounted)

    def require_request(self) -> None:
        self.require_tokens()
        self._require("steps")

    def start_request(self, *, is_step: bool = True) -> None:
        self.require_request()
        self._count("steps", is_step)

    def start_relay(self, depth: int) -> None:
        self.require_depth(depth)
        self._require("relays")
        self._count("relays", 1)

    def spend(self, tokens: int, steps: int = 0, relays: int = 0) -> None:
        for name, amount in zip(_COUNTED, (steps, relays, tokens), strict=True):
            self._count(name, amount)

    def require_depth(self, depth: int) -> None:
        for budget in self._chain:
            limit = budget._limits.depth
            if limit is not None and depth - budget._depth > limit:
                raise spent(budget._agent, "depth", limit, limit)

    @property
    def used(self) -> dict[str, int]:
        return dict(self._used)

    def remaining(self, depth: int) -> Limits:
        """What is left for an agent at `depth` that keeps its own count."""
        left: dict[str, int] = {}
        for budget in self._chain:
            for name, used in (budget._used | {"depth": depth - budget._depth}).items():
                if (limit := getattr(budget._limits, name)) is not None:
                    left[name] = max(0, min(limit - used, left.get(name, limit)))
        return Limits(**left)

    def _require(self, name: str, uncounted: int = 0) -> None:
        for budget in self._chain:
            limit, used = getattr(budget._limits, name), budget._used[name] + uncounted
            if limit is not None and used >= limit:
                raise spent(budget._agent, name, limit, used)

    def _count(self, name: str, amount: int) -> None:
        for budget in self._chain:
            budget._used[name] += amount


def spent(agent: str, name: str, limit: float, used: float) -> LimitReached:
    return LimitReached(
        f"{agent} reached its {name} limit: {used:.10g} used of {limit:.10g} (limits.{name})"
    )
