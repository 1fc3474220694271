"""What calls cost, and what they would have cost with the whole history in every prompt."""

from dataclasses import dataclass, fields
from typing import Self

from ctxfold.policies.planning.fold import CACHE_MINIMUM
from ctxfold.proxy.audit.cost import Rates, input_cost
from ctxfold.proxy.stats.prices import PriceList
from ctxfold.storage.stats import Figures

_CLIENT_LEFT = 499


@dataclass(slots=True)
class Spend:
    """Of one call or of many. `billed` is input in tokens at the plain price, after cache discounts."""

    calls: int = 0
    tokens_in: int = 0
    tokens_sent: int = 0
    summariser_tokens: int = 0
    billed: float = 0
    billed_unfolded: float = 0
    cost: float = 0  # input, and the summariser's output too. Chat replies cost the same either way
    cost_unfolded: float = 0
    summariser_cost: float = 0
    unpriced_calls: int = 0

    def __iadd__(self, other: "Spend") -> Self:
        self.calls += other.calls
        self.tokens_in += other.tokens_in
        self.tokens_sent += other.tokens_sent
        self.summariser_tokens += other.summariser_tokens
        self.billed += other.billed
        self.billed_unfolded += other.billed_unfolded
        self.cost += other.cost
        self.cost_unfolded += other.cost_unfolded
        self.summariser_cost += other.summariser_cost
        self.unpriced_calls += other.unpriced_calls
        return self

    @property
    def cost_ratio(self) -> float | None:
        """In money where every call has a price, and otherwise in billed tokens."""
        if self.cost_unfolded and not self.unpriced_calls:
            return self.cost / self.cost_unfolded
        return self.billed / self.billed_unfolded if self.billed_unfolded else None

    def figures(self) -> dict[str, float | None]:
        """Money is None when no call has a price."""
        figures = {field.name: getattr(self, field.name) for field in fields(self)}
        money = {name: figures[name] for name in ("cost", "cost_unfolded", "summariser_cost")}
        money["saved"] = self.cost_unfolded - self.cost
        return {
            **figures,
            "tokens_saved": self.tokens_in - self.tokens_sent - self.summariser_tokens,
            "billed": round(self.billed),
            "billed_unfolded": round(self.billed_unfolded),
            "cost_ratio": self.cost_ratio,
            **{name: round(value, 8) if self.calls > self.unpriced_calls else None for name, value in money.items()},
        }


@dataclass(slots=True)
class CacheRecord:
    """How much of what a session's prompts repeated the upstream really served from its cache."""

    offered: float = 0
    served: float = 0

    def hit_rate(self, offered: float, served: int) -> float:
        """This call's own. One with nothing to serve, such as a fold, is given the session's so far."""
        if offered < CACHE_MINIMUM:
            return self.served / self.offered if self.offered else 1.0
        self.offered += offered
        self.served += min(served, offered)
        return min(1.0, served / offered)


def was_billed(call: Figures) -> bool:
    return (
        call.prompt_tokens is not None or (call.status is not None and call.status < 400) or call.status == _CLIENT_LEFT
    )


def spend_of(call: Figures, prices: PriceList, cache: CacheRecord) -> Spend:
    sent = call.prompt_tokens or call.tokens_sent
    scale = sent / call.tokens_sent if call.tokens_sent else 1.0  # from ctxfold's count to the upstream's
    # Instructions and tools stay cached through a fold.
    offered = max(call.reused_sent, min(call.tokens_fixed, call.reused_in)) * scale
    tariff = prices.tariff(call.model, call.at, sent)
    if call.cached_tokens is None:
        billed, hit_rate = input_cost(sent, offered, tariff.rates), 1.0
    else:
        billed, hit_rate = _reported_cost(call, sent, tariff.rates), cache.hit_rate(offered, call.cached_tokens)
    cost, unpriced = billed * tariff.input, int(tariff.source == "unknown")
    if call.kind == "summary":
        written = call.completion_tokens or 0
        cost += written * tariff.output
        return Spend(1, 0, 0, call.tokens_sent + written, billed + written, 0, cost, 0, cost, unpriced)
    if call.tokens_in == call.tokens_sent:
        return Spend(1, call.tokens_in, call.tokens_sent, 0, billed, billed, cost, cost, 0, unpriced)

    # The whole history is taken to meet the cache as the folded prompt did: cold if it was cold.
    tariff = prices.tariff(call.model, call.at, call.tokens_in * scale)
    has_surcharge = call.cached_tokens is None or call.cache_write_tokens
    rates = tariff.rates if has_surcharge else Rates(tariff.rates.read, 1)
    unfolded = input_cost(call.tokens_in * scale, call.reused_in * scale * hit_rate, rates)
    return Spend(1, call.tokens_in, call.tokens_sent, 0, billed, unfolded, cost, unfolded * tariff.input, 0, unpriced)


def _reported_cost(call: Figures, sent: int, rates: Rates) -> float:
    read = min(call.cached_tokens or 0, sent)
    written = min(call.cache_write_tokens or 0, sent - read)
    return sent - read - written + read * rates.read + written * rates.write
