"""How many tokens a prompt may take. All figures are in ctxfold's own count, before calibration."""

from typing import NamedTuple

from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Extras

# Providers cache no shorter prompt.
CACHE_MINIMUM = 1024
# An outright budget still leaves this much of the window to the reply.
_MOST_OF_WINDOW = 0.9


class Limits(NamedTuple):
    budget: int
    fixed: int  # instructions and tools
    working_memory: int
    window: int | None
    hard: int | None  # what the model takes beside the requested output

    def allowed(self, newest: int, carrier: int) -> int:
        """The budget, stretched where what must go whole would leave less than a quarter of it."""
        quarter = self.budget // 4
        whole = self.fixed + newest
        if carrier > quarter * 0.8 and whole + carrier > self.budget - quarter // 2:
            whole += carrier
        stretched = max(self.budget, whole + quarter)
        return stretched if self.hard is None else min(stretched, self.hard)


def working_memory_of(budget: float, fixed: int) -> float:
    """What instructions and tools leave of the budget, stretched to at least a quarter of it."""
    return max(budget - fixed, budget / 4)


def limits_for(policy: Policy, extras: Extras, fixed: int, output_tokens: int) -> Limits:
    settings, scale = policy.budget, extras.calibration
    budget = settings.tokens / scale if settings.tokens else fixed + settings.working_memory / scale
    window = hard = None
    if extras.window:
        window = int(extras.window / scale)
        # Clients ask small local models for more output than they have room for, and servers shrug it off.
        output = output_tokens / scale if output_tokens < extras.window * 0.95 else 0
        hard = int(min(window * _MOST_OF_WINDOW, window - output))
        budget = min(budget, hard, hard if settings.tokens else window * settings.window_share)
        if extras.is_window_guessed:
            window = hard = None
    if extras.ceiling:
        hard = min(hard or extras.ceiling, extras.ceiling)
        budget = min(budget, hard)
    return Limits(int(budget), fixed, int(working_memory_of(budget, fixed)), window, hard)
