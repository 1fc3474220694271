"""How full working memory is."""

from ctxfold.policies.planning.budget import working_memory_of

HEALTHY = (0.5, 0.8)


def occupancy(tokens_sent: int, tokens_fixed: int, budget: int) -> float:
    return (tokens_sent - tokens_fixed) / working_memory_of(budget, tokens_fixed)
