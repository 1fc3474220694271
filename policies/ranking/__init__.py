"""Which folded passages a turn needs."""
