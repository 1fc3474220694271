"""Following one session's prompts, for the signs that folding is not doing its job."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ctxfold.proxy.costs.spend import Spend
from ctxfold.storage.stats import Figures

Sign = Literal["spike", "linear_growth", "near_window", "costs_more"]

_SETTLED_AFTER = 3  # the first prompts of any conversation double in size
_SPIKE_FACTOR, _SPIKE_TOKENS = 2, 2000
_GROWING_PROMPTS = 10
_USUAL_BUDGET = 32_000  # for requests that were not planned
_WINDOW_SHARE, _WINDOW_PROMPTS = 0.9, 3
_COST_MARGIN, _COST_TOKENS = 1.02, 5000  # a profile line can triple the cost of a greeting, which matters to nobody


class Alert(NamedTuple):
    sign: Sign
    tenant: str
    session: str
    request: str  # the one to look at
    detail: str
    severity: float  # orders the alerts of one sign


@dataclass(slots=True)
class Watch:
    spend: Spend = field(default_factory=Spend)
    last: Figures | None = None
    _prompts: int = 0
    _largest: int = 0
    _spike: tuple[float, int, Figures] | None = None  # the factor, and the largest prompt before it
    _growing: int = 0
    _near_window: int = 0
    _nearest: tuple[float, str] = (0, "")

    def see(self, call: Figures) -> None:
        size, largest = call.tokens_sent, self._largest
        if self._prompts >= _SETTLED_AFTER and size > max(largest * _SPIKE_FACTOR, largest + _SPIKE_TOKENS):
            factor = size / max(largest, 1)
            if self._spike is None or factor > self._spike[0]:
                self._spike = factor, largest, call
        if self.last is None or size < self.last.tokens_sent:
            self._growing = 0
        elif size > self.last.tokens_sent:  # a retry neither adds to a run nor ends it
            self._growing += 1
        if call.window and (share := (call.prompt_tokens or size) / call.window) > _WINDOW_SHARE:
            self._near_window += 1
            self._nearest = max(self._nearest, (share, call.id))
        self._prompts, self._largest, self.last = self._prompts + 1, max(largest, size), call

    def alerts(self) -> Iterator[Alert]:
        if (last := self.last) is None:
            return
        who = last.tenant, last.session
        if self._spike:
            factor, before, call = self._spike
            detail = f"a prompt of {call.tokens_sent:,} tokens, after none above {before:,}"
            yield Alert("spike", *who, call.id, detail, factor)
        if self._growing >= _GROWING_PROMPTS and last.tokens_sent > (last.budget or last.tokens_fixed + _USUAL_BUDGET):
            detail = f"{self._growing:,} prompts in a row grew, to {last.tokens_sent:,} tokens (policy {last.policy})"
            yield Alert("linear_growth", *who, last.id, detail, last.tokens_sent)
        if self._near_window >= _WINDOW_PROMPTS:
            share, request = self._nearest
            detail = f"{self._near_window:,} prompts took over {_WINDOW_SHARE:.0%} of the window, up to {share:.0%}"
            yield Alert("near_window", *who, request, detail, self._near_window)
        if (ratio := self.spend.cost_ratio) and ratio > _COST_MARGIN and self.spend.billed > _COST_TOKENS:
            detail = f"about {ratio:.2f} times the cost of sending the whole history"
            yield Alert("costs_more", *who, last.id, detail, self.spend.billed - self.spend.billed_unfolded)
