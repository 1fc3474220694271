"""The maintained table of models' windows and prices, which genai-prices ships."""

from functools import cache, lru_cache
from typing import TYPE_CHECKING

from ctxfold.proxy.common.offload import offload

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo


@lru_cache(maxsize=256)
def listed_model(name: str) -> "ModelInfo | None":
    for candidate in dict.fromkeys([name[:200], name[:200].rpartition("/")[2]]):
        try:
            return _table().find_provider_model(candidate, None, None, None)[1]
        except LookupError:
            continue
    return None


async def load_table() -> None:
    """Off the event loop, since the first use takes a fifth of a second."""
    if not _table.cache_info().currsize:
        await offload(_table)


@cache
def _table() -> "DataSnapshot":
    from genai_prices.data_snapshot import get_snapshot  # 20 MB, which a server for local models may never need

    return get_snapshot()
