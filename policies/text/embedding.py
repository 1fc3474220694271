"""Static embeddings: the bundled model, and any other that a policy names.

Vectors are small integers, so their dot products are exact and every machine ranks passages alike.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

UNIT = 360  # the length of every vector; a component rarely reaches a third of it

Vectors = NDArray[np.int8]

_BLOCK_ROWS = 256  # as floats, so many stay in the processor's cache
_MOST_DIMENSIONS = 256  # such models put what matters first

# By the name that the log records. Whoever loads a model puts it here.
LOADED: dict[str, "Embedder"] = {}


class Embedder:
    def __init__(self, folder: Path) -> None:
        """The folder is laid out as Model2Vec or sentence-transformers saves a static model."""
        tokenizer = Tokenizer.from_file(folder / "tokenizer.json")
        tokenizer.padding = tokenizer.truncation = None
        self._tokenizer = tokenizer.compile()
        self._table = _table_of(load_file(folder / "model.safetensors"))
        if len(self._table) < self._tokenizer.get_vocab_size():
            raise ValueError("it has fewer vectors than its tokenizer has tokens")

    def embed(self, texts: Sequence[str]) -> Vectors:
        blocks = (self._embed_block(texts[at : at + _BLOCK_ROWS]) for at in range(0, len(texts) or 1, _BLOCK_ROWS))
        return np.concatenate(list(blocks))

    def _embed_block(self, texts: Sequence[str]) -> Vectors:
        sums = np.empty((len(texts), self._table.shape[1]), np.int32)
        for text, row in zip(texts, sums, strict=True):
            ids: NDArray[Any] = np.from_dlpack(self._tokenizer.encode(text, add_special_tokens=False).ids_dlpack)
            np.add.reduce(self._table.take(ids, axis=0), 0, np.int32, out=row)
        lengths = np.sqrt(np.einsum("ij,ij->i", sums, sums, dtype=np.int64))
        scaled = np.rint(sums * (UNIT / np.maximum(lengths, 1))[:, None])
        vectors: Vectors = scaled.clip(-127, 127).astype(np.int8)
        return vectors


@cache
def bundled() -> Embedder:
    return Embedder(Path(__file__).parents[1] / "embeddings")


def cosines(vectors: Vectors, query: Vectors) -> NDArray[np.float64]:
    products, wanted = np.empty(len(vectors)), query.astype(np.float32)
    for at in range(0, len(vectors), _BLOCK_ROWS):
        products[at : at + _BLOCK_ROWS] = vectors[at : at + _BLOCK_ROWS].astype(np.float32) @ wanted
    return products / UNIT**2


def _table_of(tensors: dict[str, NDArray[np.generic]]) -> Vectors:
    table = tensors.get("embeddings", tensors.get("embedding.weight"))
    if table is None or table.ndim != 2:
        raise ValueError("it is no static embedding model")
    table = table[:, :_MOST_DIMENSIONS]
    table = table[tensors["mapping"].astype(np.intp)] if "mapping" in tensors else table
    if table.dtype == np.int8 and "weights" not in tensors:
        return table.astype(np.int8, copy=False)
    scaled = table.astype(np.float32)
    scaled *= tensors.get("weights", np.ones(1)).astype(np.float32)[:, None]
    scaled *= 127 / max(float(np.quantile(np.abs(scaled[:: len(scaled) // 4096 + 1]), 0.9999)), 1e-9)
    return np.rint(scaled, out=scaled).clip(-127, 127, out=scaled).astype(np.int8)
