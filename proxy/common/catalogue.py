"""The maintained table of models' windows and prices, which genai-prices ships."""

from functools import lru_cache

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo


@lru_cache(maxsize=256)
def listed_model(name: str) -> ModelInfo | None:
    for candidate in dict.fromkeys([name[:200], name[:200].rpartition("/")[2]]):
        try:
            return get_snapshot().find_provider_model(candidate, None, None, None)[1]
        except LookupError:
            continue
    return None
