"""What a model's tokens cost: as configured, or else as the maintained table lists them."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from ctxfold.proxy.common.catalogue import listed_model
from ctxfold.proxy.config.settings import Config

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice, TieredPrices

Source = Literal["configured", "listed", "unknown"]

_PERIOD_SECONDS = 1800  # listed prices change with the date, and a few with the half hour
_MILLION = 1_000_000


class Rates(NamedTuple):
    """Multiples of the input price."""

    read: float
    write: float


class Tariff(NamedTuple):
    """Per token, in the configured currency. An unknown price is 0, and still has cache rates."""

    source: Source
    input: float
    output: float
    rates: Rates
    above: int = -1  # it holds for prompts longer than this


class PriceList:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._rates = Rates(config.prices.cache_read, config.prices.cache_write)
        self._per_usd = config.prices.per_usd or (1.0 if config.prices.currency.upper() == "USD" else None)
        self._tiers = lru_cache(maxsize=1024)(self._find_tiers)

    def sources(self, models: Iterable[str]) -> dict[str, Source]:
        return {model: self.tariff(model, time.time(), 0).source for model in sorted(models)}

    def tariff(self, model: str, at: float, prompt_tokens: float) -> Tariff:
        tiers = self._tiers(model, at // _PERIOD_SECONDS)
        return tiers[0] if len(tiers) == 1 else next(tier for tier in tiers if prompt_tokens > tier.above)

    def _find_tiers(self, model: str, period: float) -> list[Tariff]:
        """The highest tier first."""
        if price := self._config.model(model).price:
            read = self._rates.read if price.cache_read is None else price.cache_read
            write = self._rates.write if price.cache_write is None else price.cache_write
            return [Tariff("configured", price.input / _MILLION, price.output / _MILLION, Rates(read, write))]
        listed = listed_model(model)
        prices = listed and listed.get_prices(datetime.fromtimestamp(period * _PERIOD_SECONDS, UTC))
        if not (prices and self._per_usd and _listed(prices, "input_mtok", 0)):
            return [Tariff("unknown", 0, 0, self._rates)]
        starts = [tier.start for tier in getattr(vars(prices)["input_mtok"], "tiers", ())]
        return [self._listed_tariff(prices, above, self._per_usd) for above in sorted([-1, *starts], reverse=True)]

    def _listed_tariff(self, prices: "ModelPrice", above: int, per_usd: float) -> Tariff:
        plain, output, read, write = (
            _listed(prices, f"{name}_mtok", above + 1) for name in ("input", "output", "cache_read", "cache_write")
        )
        assert plain
        # A model that is listed with a price for reading its cache, and none for writing it, has no surcharge.
        rates = self._rates if read is None else Rates(read / plain, (write or plain) / plain)
        return Tariff("listed", plain * per_usd / _MILLION, (output or 0) * per_usd / _MILLION, rates, above)


def _listed(prices: "ModelPrice", name: str, prompt_tokens: int) -> float | None:
    price: Decimal | TieredPrices | None = vars(prices).get(name)
    if price is not None and not isinstance(price, Decimal):
        price = next((tier.price for tier in reversed(price.tiers) if prompt_tokens > tier.start), price.base)
    return None if price is None else float(price)
