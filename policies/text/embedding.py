"""Static embeddings, from the files that WordLlama ships.

Vectors are small integers, so their dot products are exact and every machine ranks passages alike.
"""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import CompiledTokenizer, Tokenizer

DIMENSIONS = 256
UNIT = 360  # the length of every vector; a component rarely reaches a third of it

Vectors = NDArray[np.int8]


def embed(texts: Sequence[str]) -> Vectors:
    tokenizer, table = _model()
    sums = np.zeros((len(texts), DIMENSIONS), np.int32)
    for text, row in zip(texts, sums, strict=True):
        np.add.reduce(table.take(tokenizer.encode(text, add_special_tokens=False).ids, axis=0), 0, np.int32, out=row)
    lengths = np.sqrt(np.einsum("ij,ij->i", sums, sums, dtype=np.int64))
    scaled = np.rint(sums * (UNIT / np.maximum(lengths, 1))[:, None])
    vectors: Vectors = scaled.clip(-127, 127).astype(np.int8)
    return vectors


def cosines(vectors: Vectors, query: Vectors) -> NDArray[np.float64]:
    products: NDArray[np.float32] = vectors.astype(np.float32) @ query.astype(np.float32)
    return products.astype(np.float64) / UNIT**2


@cache
def _model() -> tuple[CompiledTokenizer, Vectors]:
    # Importing wordllama would reconfigure logging, and its loader tries the network.
    spec = find_spec("wordllama")
    assert spec and spec.origin
    folder = Path(spec.origin).parent
    tokenizer = Tokenizer.from_file(folder / "tokenizers" / "l2_supercat_tokenizer_config.json").compile()
    weights = load_file(folder / "weights" / "l2_supercat_256.safetensors")["embedding.weight"]
    # Looking up all 65,536 half floats is five times faster than converting eight million of them.
    with np.errstate(invalid="ignore"):
        halves = np.nan_to_num(np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float64))
    quantised = np.rint(halves.clip(-8, 8) * (127 / 8)).astype(np.int8)
    return tokenizer, quantised[weights.view(np.uint16)]
