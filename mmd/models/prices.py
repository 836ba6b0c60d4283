"""What a model's tokens cost: from the agent file's `price`, or from `genai-prices`."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from msgspec import Struct

from mmd.addresses import is_this_machine
from mmd.cache import LruCache
from mmd.config.values import ModelChoice, Price
from mmd.messages import Usage
from mmd.models import quirks
from mmd.models.endpoint import written_url

_MAX_MODELS = 256


class Tariff(Struct, frozen=True):
    cost: Callable[[Usage], float]
    """Gives the cost of one request in dollars."""
    window: int | None = None
    """The context size that the price list gives, for servers that don't tell it."""


class PriceList:
    def __init__(self) -> None:
        self._lookups: LruCache[tuple[str, str], asyncio.Future[Tariff | None]]
        self._lookups = LruCache(_MAX_MODELS)

    def find(self, choice: ModelChoice, env: Mapping[str, str]) -> asyncio.Future[Tariff | None]:
        """Start to find a model's tariff. The result is None if its price is unknown."""
        if choice.price:
            return _resolved(Tariff(partial(_cost_at, choice.price)))
        key = (written_url(choice, env), choice.name)
        if not (lookup := self._lookups.get(key)):
            if _may_be_listed(*key) and choice.provider != "ollama":
                lookup = asyncio.get_running_loop().run_in_executor(None, _look_up, *key)
            else:
                lookup = _resolved(None)
            self._lookups.put(key, lookup)
        return lookup


def _resolved(tariff: Tariff | None) -> asyncio.Future[Tariff | None]:
    future: asyncio.Future[Tariff | None] = asyncio.get_running_loop().create_future()
    future.set_result(tariff)
    return future


def _cost_at(price: Price, usage: Usage) -> float:
    """Price a request. Cache reads and writes cost as much as other input, unless told."""
    cached = price.input if price.cached_input is None else price.cached_input
    written = price.input if price.cache_write is None else price.cache_write
    plain_tokens = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
    return (
        plain_tokens * price.input
        + usage.cached_tokens * cached
        + usage.cache_write_tokens * written
        + usage.output_tokens * price.output
    ) / 1_000_000


def _hosted_name(name: str) -> str | None:
    """Return the maker's name for a model that only its maker runs, without a gateway's prefix."""
    bare = name.rpartition("/")[2]
    return bare if quirks.HOSTED_ONLY_MODEL.search(bare) else None


def _may_be_listed(url: str, name: str) -> bool:
    return bool(_hosted_name(name)) or not is_this_machine(url)


def _look_up(url: str, name: str) -> Tariff | None:
    """Find the price at this address, or else the maker's. This blocks while the list loads."""
    import genai_prices
    from genai_prices.types import PriceCalculation

    def calculate(model: str, address: str | None, usage: Usage) -> PriceCalculation:
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        return genai_prices.calc_price(counts, model, provider_api_url=address)

    def cost(model: str, address: str | None, usage: Usage) -> float:
        return float(calculate(model, address, usage).total_price)

    entries: list[tuple[str, str | None]] = [(name, url)]
    if hosted := _hosted_name(name):
        entries.append((hosted, None))
    for entry in entries:
        with suppress(LookupError, ValueError):
            sample = calculate(*entry, Usage(1000, 1000))
            # The list has entries with no price for tokens, which would come out as zero.
            if sample.total_price or name.endswith(":free"):
                return Tariff(partial(cost, *entry), sample.model.context_window)
    return None
