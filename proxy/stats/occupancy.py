"""How full working memory is."""

HEALTHY = (0.5, 0.8)


def occupancy(tokens_sent: int, tokens_fixed: int, budget: int) -> float:
    """Working memory is what instructions and tools leave of the budget, stretched to at least a quarter of it."""
    return (tokens_sent - tokens_fixed) / max(budget - tokens_fixed, budget / 4)
