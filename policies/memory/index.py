"""The search index over folded messages. It is immutable: each fold extends a copy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from policies.history import History
from policies.memory.passages import passages
from policies.memory.statements import SHORT_REPLY_CHARS
from policies.text.embedding import DIMENSIONS, Vectors, embed
from policies.text.lexicon import lexicon
from policies.wire.message import Message

Floats = NDArray[np.float64]

MESSAGE, START, END, TOKENS, LENGTH, VOICE = range(6)
# Voices: a long reply or a tool's output; something said in conversation; a speaker on themselves.
EXPOSITION, TALK, PERSONAL = range(3)

_K1, _B = 1.2, 0.5
# A posting packs a term, a passage and the term's count there, so that one sorted array is the whole inverted index.
_TERM_SHIFT, _PASSAGE_SHIFT, _COUNT_MASK = 31, 6, 63
_BATCH_MESSAGES = 256


@dataclass(frozen=True, slots=True)
class Index:
    end: int
    table: NDArray[np.int32]  # a column per passage, with the rows named above
    postings: NDArray[np.int64]
    vectors: Vectors

    def __len__(self) -> int:
        return int(self.table.shape[1])

    def match(self, terms: Sequence[int]) -> tuple[Floats, Floats, dict[int, float]]:
        """Each passage's BM25 score and the summed weight of the terms that it holds; and each term's weight."""
        keys = np.array(terms, np.int64) << _TERM_SHIFT
        lows = self.postings.searchsorted(keys).tolist()
        highs = self.postings.searchsorted(keys | ((1 << _TERM_SHIFT) - 1), "right").tolist()
        counts = [high - low for low, high in zip(lows, highs, strict=True)]
        weights = [math.log(1 + (len(self) - count + 0.5) / (count + 0.5)) for count in counts]
        hits = np.concatenate([self.postings[low:high] for low, high in zip(lows, highs, strict=True)])
        holders = (hits & ((1 << _TERM_SHIFT) - 1)) >> _PASSAGE_SHIFT
        frequency, weight, lengths = hits & _COUNT_MASK, np.repeat(weights, counts), self.table[LENGTH]
        relative = lengths[holders] * (len(self) / max(1, int(lengths.sum())))
        scores = weight * frequency * (_K1 + 1) / (frequency + _K1 * (1 - _B + _B * relative))
        by_passage = (np.bincount(holders, values, len(self)).astype(np.float64) for values in (scores, weight))
        return next(by_passage), next(by_passage), dict(zip(terms, weights, strict=True))


_EMPTY = Index(0, np.zeros((6, 0), np.int32), np.zeros(0, np.int64), np.zeros((0, DIMENSIONS), np.int8))


def indexed_messages(history: History) -> int:
    return history.recall_derived(Index, len(history), _EMPTY).end


def index_of(history: History, end: int) -> Index:
    index = history.recall_derived(Index, end, _EMPTY)
    if index.end < end:
        # In batches, so that no single call holds the interpreter for long.
        parts, size = [index], len(index)
        for start in range(index.end, end, _BATCH_MESSAGES):
            parts.append(_part(history.messages, start, min(end, start + _BATCH_MESSAGES), size))
            size += len(parts[-1])
        postings = np.concatenate([part.postings for part in parts])
        postings.sort(kind="stable")  # merges the sorted runs
        table = np.concatenate([part.table for part in parts], axis=1)
        index = Index(end, table, postings, np.concatenate([part.vectors for part in parts]))
        history.keep_derived(Index, index)
    return index


def passage_texts(history: History, end: int) -> list[str]:
    """In the order of the index."""
    return [m.text[p.start : p.end] for m in history.messages[:end] for p in passages(m)]


def _part(messages: Sequence[Message], start: int, end: int, first: int) -> Index:
    rows, texts, terms = [], [], bytearray()
    for at in range(start, end):
        message = messages[at]
        talks = message.role == "user" or (message.role == "assistant" and len(message.text) <= SHORT_REPLY_CHARS)
        for passage in passages(message):
            text = message.text[passage.start : passage.end]
            voice = (PERSONAL if lexicon().has("first_person", text) else TALK) if talks else EXPOSITION
            tokens = max(1, min(2 * len(text), (message.tokens - 4) * len(text) // len(message.text)))
            rows.append((at, passage.start, passage.end, tokens, len(passage.terms), voice))
            texts.append(text)
            terms += passage.terms
    table = np.array(rows, np.int32).reshape(-1, 6).T
    owners = np.repeat(np.arange(first, first + len(rows)), table[LENGTH])
    pairs = np.frombuffer(terms, np.uint32).astype(np.int64) << _TERM_SHIFT | owners << _PASSAGE_SHIFT
    distinct, counts = np.unique(pairs, return_counts=True)
    return Index(end, table, distinct | np.minimum(counts, _COUNT_MASK), embed(texts))
