"""Where to divide bytes, so that a change in one place leaves the other chunks as they were."""

from itertools import pairwise

import numpy as np
from blake3 import blake3

_WINDOW = 24
_LEAST_BYTES, _SPACING, _MOST_BYTES = 256, 384, 4096
_NOISE = np.frombuffer(blake3(b"chunking").digest(1024), "<u4")


def chunks_by_content(data: bytes) -> list[bytes]:
    sums = _NOISE[np.frombuffer(data, np.uint8)].cumsum(dtype=np.uint32)
    candidates = np.flatnonzero((sums[_WINDOW:] - sums[:-_WINDOW]) % _SPACING == 0) + _WINDOW
    edges = [0]
    for at in [*candidates.tolist(), len(data)]:
        edges += range(edges[-1] + _MOST_BYTES, at, _MOST_BYTES)
        if at - edges[-1] >= _LEAST_BYTES or at == len(data):
            edges.append(at)
    return [data[start:end] for start, end in pairwise(edges)]
