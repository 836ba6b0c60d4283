"""The line under an answer: time, tokens, cost, and how full the context is."""

from mmclient.contract import Json
from mmctl.manage.output import dollars


def footer(seconds: float | None, usage: Json, meter: Json) -> list[str]:
    """Return the footer's parts. `meter` is the turn's last `usage_update`."""
    if not (usage.get("inputTokens") or usage.get("outputTokens")):
        return []
    about = "~" if usage["estimated"] else ""
    cached = f" ({usage['cachedTokens']:,} cached)" if usage["cachedTokens"] else ""
    parts = [
        *([] if seconds is None else [elapsed(seconds, decimals=1)]),
        f"{about}{usage['inputTokens']:,} tokens in{cached}",
        f"{about}{usage['outputTokens']:,} out",
    ]
    if usage.get("cost"):
        cost = dollars(usage["cost"])
        total = _session_cost(meter)
        parts.append(
            f"{about}{cost} (session {total})" if total not in (None, cost) else about + cost
        )
    return parts + _context(meter)


def running_totals(meter: Json) -> list[str]:
    """Return the parts that are known while a turn runs."""
    total = _session_cost(meter)
    return ([f"session {total}"] if total else []) + _context(meter)


def elapsed(seconds: float, decimals: int = 0) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes else f"{seconds:.{decimals}f}s"


def _session_cost(meter: Json) -> str | None:
    amount = (meter.get("cost") or {}).get("amount")
    return dollars(amount) if amount else None


def _context(meter: Json) -> list[str]:
    return [f"context {meter['used'] / meter['size']:.0%} full"] if meter.get("size") else []
