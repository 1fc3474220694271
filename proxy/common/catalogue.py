"""The maintained table of models' windows and prices, which genai-prices ships."""

from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


@lru_cache(maxsize=256)
def listed_model(name: str) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot  # 13 MB, which a server for local models never needs

    for candidate in dict.fromkeys([name[:200], name[:200].rpartition("/")[2]]):
        try:
            return get_snapshot().find_provider_model(candidate, None, None, None)[1]
        except LookupError:
            continue
    return None
