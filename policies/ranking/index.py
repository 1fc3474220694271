"""The search index over folded messages. It is immutable: each fold extends a copy."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.conversation.passages import passages
from ctxfold.policies.extraction.statements import SHORT_REPLY_CHARS
from ctxfold.policies.text.embedding import DIMENSIONS, Vectors, embed
from ctxfold.policies.text.lexicon import lexicon

Floats = NDArray[np.float64]

MESSAGE, START, END, TOKENS, LENGTH, VOICE, FIGURES = range(7)
# Voices: a long reply or a tool's output; something said in conversation; a speaker on themselves.
EXPOSITION, TALK, PERSONAL = range(3)

_K1, _B = 1.2, 0.5
# A posting packs a term, a passage and the term's count there, so that one sorted array is the whole inverted index.
_TERM_SHIFT, _PASSAGE_SHIFT, _COUNT_MASK = 31, 6, 63
_BELOW_TERM = (1 << _TERM_SHIFT) - 1
_BATCH_MESSAGES = 256
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True, slots=True)
class Index:
    end: int
    table: NDArray[np.int32]  # a column per passage, with the rows named above
    postings: NDArray[np.int64]
    vectors: Vectors

    def __len__(self) -> int:
        return int(self.table.shape[1])

    def weight(self, holders: int) -> float:
        """The rarity of a term that so many passages hold."""
        return math.log(1 + (len(self) - holders + 0.5) / (holders + 0.5))

    def spans(self, chosen: list[int]) -> list[list[int]]:
        """Message, start, end and tokens of each chosen passage."""
        rows: list[list[int]] = self.table[: TOKENS + 1, chosen].T.tolist()
        return rows

    def match(self, terms: Sequence[int]) -> "Match":
        edges = [edge for term in terms for edge in (term << _TERM_SHIFT, term << _TERM_SHIFT | _BELOW_TERM)]
        bounds = self.postings.searchsorted(np.array(edges, np.int64)).tolist()
        stretches = [self.postings[low:high] for low, high in zip(bounds[::2], bounds[1::2], strict=True)]
        counts = list(map(len, stretches))
        weights = list(map(self.weight, counts))
        hits = np.concatenate([self.postings[:0], *stretches]) & _BELOW_TERM
        return Match(self, dict(zip(terms, weights, strict=True)), hits, np.array(weights).repeat(counts))


class Match(NamedTuple):
    """Where the terms of a question occur."""

    source: Index
    weights: dict[int, float]  # by term
    hits: NDArray[np.int64]  # postings without their terms
    hit_weights: Floats

    def held(self) -> Floats:
        """For each passage, the summed weight of the terms that it holds."""
        return self._by_passage(self.hit_weights)

    def bm25(self) -> Floats:
        frequency, lengths = self.hits & _COUNT_MASK, self.source.table[LENGTH]
        relative = lengths[self.hits >> _PASSAGE_SHIFT] * (len(lengths) / max(1, int(lengths.sum())))
        return self._by_passage(self.hit_weights * frequency * (_K1 + 1) / (frequency + _K1 * (1 - _B + _B * relative)))

    def _by_passage(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.hits >> _PASSAGE_SHIFT, values, len(self.source)), np.float64)


_EMPTY = Index(0, np.zeros((7, 0), np.int32), np.zeros(0, np.int64), np.zeros((0, DIMENSIONS), np.int8))


def indexed_messages(history: History) -> int:
    return history.memo.furthest(Index, len(history), _EMPTY).end


def index_of(history: History, end: int) -> Index:
    index = history.memo.furthest(Index, end, _EMPTY)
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
        history.memo.put(Index, index)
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
            rows.append((at, passage.start, passage.end, tokens, len(passage.terms), voice, bool(_DIGIT.search(text))))
            texts.append(text)
            terms += passage.terms
    table = np.array(rows, np.int32).reshape(-1, 7).T
    owners = np.repeat(np.arange(first, first + len(rows)), table[LENGTH])
    pairs = np.frombuffer(terms, np.uint32).astype(np.int64) << _TERM_SHIFT | owners << _PASSAGE_SHIFT
    distinct, counts = np.unique(pairs, return_counts=True)
    return Index(end, table, distinct | np.minimum(counts, _COUNT_MASK), embed(texts))
