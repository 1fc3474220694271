"""What input costs under a provider's prompt cache, counted in tokens at the plain input price."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ctxfold.policies.conversation.history import History
from ctxfold.policies.formats.request import Request
from ctxfold.policies.planning.fold import CACHE_MINIMUM
from ctxfold.policies.state.state import State
from ctxfold.policies.text.json import dump


class Rates(NamedTuple):
    """Multiples of the input price."""

    read: float
    write: float

    @property
    def caption(self) -> str:
        return (
            f"Cost is an estimate in plain input tokens, with cache reads at {self.read}x and writes at {self.write}x."
        )


def input_cost(tokens: float, cached: float, rates: Rates) -> float:
    """`cached` is the start that an earlier prompt had too. Providers neither store nor serve a short one."""
    if tokens < CACHE_MINIMUM:
        return tokens
    served = cached if cached >= CACHE_MINIMUM else 0
    return served * rates.read + (tokens - served) * rates.write


@dataclass
class Bill:
    """A run of prompts under a strict cache: only a whole earlier prompt is served, and it never expires."""

    rates: Rates
    requests: int = 0
    tokens: int = 0
    cost: float = 0
    _sizes: dict[int, int] = field(default_factory=dict)  # of earlier prompts, by their hash

    def add(self, pieces: Iterable[Hashable], tokens: int) -> float:
        """`pieces` tell prompts apart: first whose cache it is, then each message. Gives this prompt's cost."""
        key = cached = 0
        for piece in pieces:
            key = hash((key, piece))
            cached = self._sizes.get(key, cached)
        self._sizes[key] = tokens
        cost = input_cost(tokens, min(cached, tokens), self.rates)
        self.requests, self.tokens, self.cost = self.requests + 1, self.tokens + tokens, self.cost + cost
        return cost


def cache_pieces(request: Request, history: History, state: State) -> Iterator[Hashable]:
    """A prompt as a provider's cache tells it from others."""
    yield history.root, request.model, dump(request.fields.get("tools")), *request.system
    notes = {block.message: block.lines for block in state.notes}
    memory = {state.fold.carrier: state.fold.memory.lines} if state.fold else {}
    for at in state.positions(history):
        yield history.messages[at].digest, memory.get(at), notes.get(at)
