"""The search index over folded messages. It is immutable: each fold extends a copy."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from ctxfold.policies.caching import lazy
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import MESSAGE_TOKENS
from ctxfold.policies.conversation.passages import passages
from ctxfold.policies.conversation.speakers import own_span, sender_of
from ctxfold.policies.ranking.model import Floats, words_of
from ctxfold.policies.text.lexicon import has_cue

ROWS = 11
MESSAGE, START, END, TOKENS, LENGTH, WHOLE_TOKENS, ROLE, SENDER, FIRST_PERSON, FIGURES, ASKS = range(ROWS)
USER, ASSISTANT, OTHER = range(3)

_K1, _B = 1.2, 0.5
# A posting packs a term, a passage and the term's count there, so that one sorted array is the whole inverted index.
_TERM_SHIFT, _PASSAGE_SHIFT, _COUNT_MASK = 31, 6, 63
_BELOW_TERM = (1 << _TERM_SHIFT) - 1
_BATCH_MESSAGES = 256
_RECURRING = 3
TALK_TOKENS = 150
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class Index:
    end: int
    table: NDArray[np.int32]  # a column per passage, with the rows named above
    postings: NDArray[np.int64]
    senders: Counter[str]  # by the messages that each wrote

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
        holders = list(map(len, stretches))
        hits = np.concatenate([self.postings[:0], *stretches]) & _BELOW_TERM
        passage, frequency = hits >> _PASSAGE_SHIFT, hits & _COUNT_MASK
        saturated = frequency * (_K1 + 1) / (frequency + _K1 * (1 - _B + _B * self._relative_lengths[passage]))
        return Match(len(self), np.array(list(map(self.weight, holders))), np.array(holders, int), passage, saturated)

    @lazy
    def speakers(self) -> frozenset[str]:
        """The words of the names of those who wrote several messages."""
        return frozenset(word for name, count in self.senders.items() if count >= _RECURRING for word in words_of(name))

    @lazy
    def rarity(self) -> Floats:
        """For each passage, how rare its words are on average: 1 where no other passage has any of them."""
        terms = self.postings >> _TERM_SHIFT
        holders = np.diff(np.flatnonzero(np.diff(terms, prepend=-1, append=-1)))
        weights = np.log(1 + (len(self) - holders + 0.5) / (holders + 0.5)).repeat(holders) / self.weight(1)
        passage = (self.postings & _BELOW_TERM) >> _PASSAGE_SHIFT
        rarity: Floats = np.bincount(passage, weights, len(self)) / np.bincount(passage, minlength=len(self)).clip(1)
        return rarity

    @lazy
    def has_results(self) -> bool:
        return bool((self.table[ROLE] == OTHER).any())

    @lazy
    def tokens_passed(self) -> NDArray[np.int64]:
        return np.cumsum(self.table[TOKENS], dtype=np.int64)

    @lazy
    def is_talk(self) -> NDArray[np.bool_]:
        """Whether each passage is said in conversation, and not part of a long answer or a tool's output."""
        role, tokens = self.table[ROLE], self.table[WHOLE_TOKENS]
        typed = tokens[role == USER]
        longest_reply = max(TALK_TOKENS, 2 * int(np.median(typed)) if len(typed) else 0)
        talks: NDArray[np.bool_] = (role == USER) | ((role == ASSISTANT) & (tokens <= longest_reply))
        return talks

    @lazy
    def _relative_lengths(self) -> Floats:
        lengths: Floats = self.table[LENGTH] * (len(self) / max(1, int(self.table[LENGTH].sum())))
        return lengths


class Match(NamedTuple):
    """Where some terms occur. Each method takes how much each term counts."""

    passages: int
    rarities: Floats  # by term
    holders: NDArray[np.int64]  # by term
    hit_passages: NDArray[np.int64]
    hit_frequencies: Floats

    def held(self, shares: Floats) -> Floats:
        """For each passage, the summed rarity of the terms that it holds."""
        return self._by_passage((self.rarities * shares).repeat(self.holders))

    def bm25(self, shares: Floats) -> Floats:
        return self._by_passage((self.rarities * shares).repeat(self.holders) * self.hit_frequencies)

    def _by_passage(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self.hit_passages, values, self.passages), np.float64)


_EMPTY = Index(0, np.zeros((ROWS, 0), np.int32), np.zeros(0, np.int64), Counter())


def indexed_messages(history: History, end: int) -> int:
    """Where `index_of` would go on from."""
    return history.memo.furthest(Index, end, _EMPTY).end


def index_of(history: History, end: int) -> Index:
    index = history.memo.furthest(Index, end, _EMPTY)
    if index.end < end:
        # In batches, so that no single call holds the interpreter for long.
        parts, size = [index], len(index)
        for start in range(index.end, end, _BATCH_MESSAGES):
            parts.append(_part(history, start, min(end, start + _BATCH_MESSAGES), size))
            size += len(parts[-1])
        postings = np.concatenate([part.postings for part in parts])
        postings.sort(kind="stable")  # merges the sorted runs
        table = np.concatenate([part.table for part in parts], axis=1)
        senders = sum((part.senders for part in parts), Counter[str]())
        index = Index(end, table, postings, senders)
        history.memo.put(Index, index)
    return index


def passage_texts(history: History, end: int) -> list[str]:
    """In the order of the index."""
    read = (history.messages[at] for at in history.read_between(0, end))
    return [message.quotable[each.start : each.end] for message in read for each in passages(message)]


def sender_code(name: str) -> int:
    return crc32(words[0].encode()) >> 1 if name and (words := words_of(name)) else 0


def own_texts(history: History, at: int) -> list[str]:
    """A message's passages, without what a user's client added."""
    message = history.messages[at]
    whole, (start, end) = message.quotable, own_span(history, at)
    if message.role != "user":
        return [whole[low:high] for low, high, _ in passages(message)]
    return [whole[max(low, start) : min(high, end)] for low, high, _ in passages(message)]


def columns_of(history: History, at: int) -> "array[int]":
    """A message's columns of the table, end to end. They stay with the message until the index takes them in."""
    message, place = history.messages[at], (at, own_span(history, at))
    made_for, columns = message.memo.get(Index) or (None, array("i"))
    if made_for != place:
        columns, role = array("i"), {"user": USER, "assistant": ASSISTANT}.get(message.role, OTHER)
        chars, sender = len(message.quotable), sender_code(sender_of(message))
        for (low, high, terms), text in zip(passages(message), own_texts(history, at), strict=True):
            tokens = max(1, min(2 * (high - low), (message.tokens - MESSAGE_TOKENS) * (high - low) // chars))
            is_personal = role != OTHER and has_cue("first_person", text)
            traits = is_personal, bool(_DIGIT.search(text)), "?" in text or "？" in text
            columns.extend((at, low, high, tokens, len(terms), message.tokens, role, sender, *traits))
        message.memo[Index] = place, columns
    return cast("array[int]", columns)


def _part(history: History, start: int, end: int, first: int) -> Index:
    read = list(history.read_between(start, end))
    table = np.frombuffer(b"".join([columns_of(history, at) for at in read]), np.int32).reshape(-1, ROWS).T
    for at in read:
        history.messages[at].memo.pop(Index, None)
    terms = b"".join([passage.terms for at in read for passage in passages(history.messages[at])])
    owners = np.repeat(np.arange(first, first + table.shape[1]), table[LENGTH])
    pairs = np.frombuffer(terms, np.uint32).astype(np.int64) << _TERM_SHIFT | owners << _PASSAGE_SHIFT
    distinct, counts = np.unique(pairs, return_counts=True)
    senders = Counter(filter(None, (sender_of(history.messages[at]) for at in read)))
    return Index(end, table, distinct | np.minimum(counts, _COUNT_MASK), senders)
