"""One chat request, with all that its headers and the configuration say about it."""

import time
from dataclasses import dataclass, field
from typing import Any, Literal

from ctxfold.policies.formats.request import Request
from ctxfold.policies.settings.policy import Policy
from ctxfold.proxy.network.upstream import Route
from ctxfold.storage.states import Scope

# A count is planned like a turn, but nothing of it is stored.
Purpose = Literal["turn", "side", "compaction", "count"]


@dataclass(slots=True)
class Incoming:
    request: Request
    scope: Scope
    policy: Policy
    route: Route
    model: str
    scene: str = ""
    bypass: bool = False
    inline_state: dict[str, Any] | None = None
    purpose: Purpose = "turn"
    started: float = field(default_factory=time.perf_counter)

    @property
    def is_managed(self) -> bool:
        """Whether ctxfold may change it at all."""
        return bool(self.policy.strategies) and not self.bypass

    def elapsed_ms(self) -> float:
        return round((time.perf_counter() - self.started) * 1000, 3)
