"""What calls cost, and what they would have cost with another prompt: the whole history, or another policy's."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import NamedTuple, Self

from ctxfold.policies.planning.budget import CACHE_MINIMUM
from ctxfold.proxy.costs.prices import PriceList, Rates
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


class Treatment(NamedTuple):
    """How the upstream treated one call. Any other prompt in its place is taken to be treated alike."""

    model: str
    at: float
    scale: float = 1  # from ctxfold's count to its own
    hit_rate: float = 1  # the share of a repeated start that its cache served
    has_surcharge: bool = True  # for writing to the cache


class Prompt(NamedTuple):
    tokens: int
    reused: int  # the start that the conversation's previous prompt had too


class Charge(NamedTuple):
    billed: float
    cost: float


class Priced(NamedTuple):
    """A call, with what it takes to price another prompt in its place."""

    spend: Spend
    treatment: Treatment
    sent: Prompt
    whole: Prompt
    fixed: int


@dataclass
class Accountant:
    """Give it calls oldest first."""

    prices: PriceList
    basis: Counter[str] = field(default_factory=Counter)
    _caches: defaultdict[tuple[str, str], CacheRecord] = field(default_factory=lambda: defaultdict(CacheRecord))

    def logged(self, call: Figures) -> Priced | None:
        """None for a call that was not billed."""
        is_answered = call.status is not None and call.status < 400 and not call.error
        if not (is_answered or call.prompt_tokens or call.status == _CLIENT_LEFT):
            return None
        tokens, cached = call.prompt_tokens or call.tokens_sent, call.cached_tokens
        self.basis["estimated" if not call.prompt_tokens else "usage" if cached is None else "usage_and_cache"] += 1
        # What the upstream holds of the history is part of both prompts.
        held = max(0, tokens - call.tokens_sent) * (call.action == "relayed")
        whole = Prompt(call.tokens_in + held, call.reused_in + held)
        sent = _with_fixed(Prompt(call.tokens_sent + held, call.reused_sent + held), whole, call.tokens_fixed)
        treatment = Treatment(call.model, call.at, tokens / sent.tokens if sent.tokens else 1)
        if cached is None:
            charge = self._estimate(treatment, sent)
        else:
            hit_rate = self._caches[call.tenant, call.session].hit_rate(sent.reused * treatment.scale, cached)
            treatment = treatment._replace(hit_rate=hit_rate, has_surcharge=bool(call.cache_write_tokens))
            charge = self._reported(call, tokens)
        if call.kind == "summary":
            return Priced(self._summary(call, charge), treatment, sent, whole, call.tokens_fixed)
        unfolded = charge if whole.tokens == sent.tokens else self._estimate(treatment, whole)
        spend = self._spend(treatment, call.tokens_in, call.tokens_sent, charge, unfolded)
        return Priced(spend, treatment, sent, whole, call.tokens_fixed)

    def unlogged(self, model: str, at: float, whole: Prompt, fixed: int) -> Priced:
        """A call that sent its whole history, of which nothing was reported."""
        treatment = Treatment(model, at)
        charge = self._estimate(treatment, whole)
        return Priced(
            self._spend(treatment, whole.tokens, whole.tokens, charge, charge), treatment, whole, whole, fixed
        )

    def instead(self, call: Priced, prompt: Prompt) -> Spend:
        spend, prompt = call.spend, _with_fixed(prompt, call.whole, call.fixed)
        if prompt == call.sent:
            return spend
        unfolded = Charge(spend.billed_unfolded, spend.cost_unfolded)
        charge = unfolded if prompt.tokens == call.whole.tokens else self._estimate(call.treatment, prompt)
        return self._spend(call.treatment, spend.tokens_in, prompt.tokens, charge, unfolded)

    def _spend(self, treatment: Treatment, tokens_in: int, tokens_sent: int, charge: Charge, unfolded: Charge) -> Spend:
        unpriced = int(self.prices.tariff(treatment.model, treatment.at, 0).source == "unknown")
        return Spend(
            1, tokens_in, tokens_sent, 0, charge.billed, unfolded.billed, charge.cost, unfolded.cost, 0, unpriced
        )

    def _summary(self, call: Figures, charge: Charge) -> Spend:
        tariff, written = self.prices.tariff(call.model, call.at, call.tokens_sent), call.completion_tokens or 0
        cost, unpriced = charge.cost + written * tariff.output, int(tariff.source == "unknown")
        return Spend(1, 0, 0, call.tokens_sent + written, charge.billed + written, 0, cost, 0, cost, unpriced)

    def _estimate(self, treatment: Treatment, prompt: Prompt) -> Charge:
        """Providers neither store nor serve a short start."""
        tokens, cached = prompt.tokens * treatment.scale, prompt.reused * treatment.scale * treatment.hit_rate
        tariff = self.prices.tariff(treatment.model, treatment.at, tokens)
        rates = tariff.rates if treatment.has_surcharge else Rates(tariff.rates.read, 1)
        served = cached if cached >= CACHE_MINIMUM else 0
        billed = tokens if tokens < CACHE_MINIMUM else served * rates.read + (tokens - served) * rates.write
        return Charge(billed, billed * tariff.input)

    def _reported(self, call: Figures, tokens: int) -> Charge:
        tariff, read = self.prices.tariff(call.model, call.at, tokens), min(call.cached_tokens or 0, tokens)
        written = min(call.cache_write_tokens or 0, tokens - read)
        billed = tokens - read - written + read * tariff.rates.read + written * tariff.rates.write
        return Charge(billed, billed * tariff.input)


def basis_in_words(basis: Mapping[str, int], prices: Mapping[str, str]) -> str:
    """`prices` has the source of each model's price."""
    counts = {
        "reported usage and cache hits": basis.get("usage_and_cache"),
        "reported usage with estimated cache hits": basis.get("usage"),
        "ctxfold's own count with estimated cache hits": basis.get("estimated"),
    }
    rests_on = ", ".join(f"{name} ({count:,} calls)" for name, count in counts.items() if count)
    names = {"listed": "listed", "configured": "configured", "unknown": "the default cache"}
    rates = " or ".join(name for source, name in names.items() if source in prices.values())
    return f"Cost is input after cache discounts, at {rates} rates. It rests on {rests_on}." if rests_on else ""


def _with_fixed(prompt: Prompt, whole: Prompt, fixed: int) -> Prompt:
    """Instructions and tools stay cached through a fold."""
    return prompt._replace(reused=max(prompt.reused, min(fixed, whole.reused)))
