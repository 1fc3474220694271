"""The chance that a reply will use a name, a figure or a code name that only folded messages hold."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctxfold.policies.caching import lazy
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.conversation.speakers import own_span
from ctxfold.policies.ranking.index import MESSAGE, Index
from ctxfold.policies.ranking.model import Features, Floats, Network, best_of
from ctxfold.policies.text.names import name_code, names_in

_ROWS = 7
_CODE, _MESSAGE, _START, _END, _AUTHOR, _KIND, _MARKED = range(_ROWS)
_USER, _ASSISTANT, _OUTPUT = range(3)
_PHRASE, _FIGURE, _CODE_NAME = range(3)
_SCANNED_CHARS = 40_000
_CANDIDATES = 300
_OUT_OF_REACH = -100
_FAR_MESSAGES = 20
# A definition, or Markdown's emphasis.
_MARKS = ("def ", "class ", "function ", "func ", "fn ", "**", "`")


class Mention(NamedTuple):
    message: int
    start: int
    end: int


@dataclass(frozen=True)
class Names:
    """The first mention of each name in each of the first `end` messages, sorted by name and then by message."""

    end: int
    table: NDArray[np.int64]  # a column per mention

    @lazy
    def _firsts(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.diff(self.table[_CODE], prepend=-1))

    @lazy
    def _lasts(self) -> NDArray[np.intp]:
        return np.append(self._firsts[1:], self.table.shape[1]) - 1

    @lazy
    def _history(self) -> dict[str, Floats]:
        """What each name's past says of it, whatever the newest message is."""
        table, firsts, lasts = self.table, self._firsts, self._lasts
        gaps = np.diff(table[_MESSAGE], prepend=0)
        gaps[firsts] = 0

        def count(which: NDArray[np.bool_]) -> Floats:
            counts: Floats = np.log1p(np.add.reduceat(which.astype(int), firsts))
            return counts

        return {
            "by_user": count(table[_AUTHOR] == _USER),
            "by_assistant": count(table[_AUTHOR] == _ASSISTANT),
            "in_output": count(table[_AUTHOR] == _OUTPUT),
            "comebacks": count(gaps > _FAR_MESSAGES),
            "marked": count(table[_MARKED] > 0),
            "is_figure": (table[_KIND][firsts] == _FIGURE) * 1.0,
            "is_code": (table[_KIND][firsts] == _CODE_NAME) * 1.0,
            "length": np.log(table[_END][firsts] - table[_START][firsts]) / 2,
            "among_others": np.log(np.bincount(table[_MESSAGE])[table[_MESSAGE][lasts]]) / 2,
            "since_last": np.log(self.end - table[_MESSAGE][lasts]) / 2,
            "since_first": np.log(self.end - table[_MESSAGE][firsts]) / 2,
        }

    @lazy
    def _codes(self) -> NDArray[np.int64]:
        codes: NDArray[np.int64] = self.table[_CODE][self._firsts]
        return codes

    @lazy
    def _standing(self) -> Floats:
        """A rough order, which only chooses the names that are worth scoring."""
        history = self._history
        return history["by_assistant"] + history["by_user"] + history["in_output"] / 3 - history["since_last"]

    def _places_of(self, codes: Sequence[int]) -> NDArray[np.intp]:
        """Those of `codes` that it holds, as positions among its names."""
        wanted = np.array(codes, np.int64)
        places = np.minimum(self._codes.searchsorted(wanted), len(self._codes) - 1)
        held: NDArray[np.intp] = places[self._codes[places] == wanted]
        return held

    def shares_of(self, codes: Sequence[int]) -> Floats:
        """For each mention of one of `codes`, its share of that name's mentions; for any other, 0."""
        if not self.table.size:
            return np.zeros(0)
        mentions, shares = self._lasts - self._firsts + 1, np.zeros(len(self._firsts))
        places = self._places_of(codes)
        shares[places] = 1 / mentions[places]
        return shares.repeat(mentions)

    def candidates(self, relevance: Floats, shown: Sequence[int]) -> tuple[NDArray[np.int64], Features]:
        """A mention of each likely name, and its features. `relevance` is each message's, from 0 to 1."""
        if not self.table.size:
            return self.table, {}
        history, firsts = self._history, self._firsts
        matched = relevance[self.table[_MESSAGE]].round(6)
        best, mean = np.maximum.reduceat(matched, firsts), np.add.reduceat(matched, firsts) / (self._lasts - firsts + 1)
        promise = self._standing + 3 * best
        promise[self._places_of(shown)] = _OUT_OF_REACH
        chosen = best_of(promise, _CANDIDATES)
        chosen = np.sort(chosen[promise[chosen] > _OUT_OF_REACH])
        features: Features = {name: values[chosen] for name, values in history.items()}
        features |= {"best_match": best[chosen], "mean_match": mean[chosen], "last_match": matched[self._lasts[chosen]]}
        return self.table[:, self._lasts[chosen]], features


def likely_names(
    names: Names, network: Network, relevance: Floats, shown: Sequence[int], least: float
) -> list[tuple[float, Mention]]:
    """The latest mention of each name whose chance is at least `least`, with that chance."""
    mentions, features = names.candidates(relevance, shown)
    if not mentions.size:
        return []
    chances = network.chances(features)
    places = mentions[_MESSAGE : _END + 1, chances >= least].T.tolist()
    return list(zip(chances[chances >= least].tolist(), map(Mention._make, places), strict=True))


_EMPTY = Names(0, np.zeros((_ROWS, 0), np.int64))


def names_of(history: History, end: int) -> Names:
    names = history.memo.furthest(Names, end, _EMPTY)
    if names.end < end:
        table = np.concatenate([names.table, _own_mentions(history, names.end, end)], axis=1)
        names = Names(end, table[:, np.argsort(table[_CODE], kind="stable")])
        history.memo.put(Names, names)
    return names


def codes_in(messages: Iterable[Message]) -> list[int]:
    return [code for message in messages for code in mentions_in(message)[_CODE::_ROWS]]


def _own_mentions(history: History, start: int, end: int) -> NDArray[np.int64]:
    """Without those in what a user's client added."""
    read = [at for at in history.read_between(start, end) if mentions_in(history.messages[at])]
    found = [mentions_in(history.messages[at]) for at in read]
    counts = [len(columns) // _ROWS for columns in found]
    table = np.frombuffer(b"".join(found), np.uint32).astype(np.int64).reshape(-1, _ROWS).T
    table[_MESSAGE] = np.repeat(read, counts)
    spans = [own_span(history, at) if history.messages[at].opens_turn else (0, _SCANNED_CHARS) for at in read]
    lows, highs = np.reshape(spans, (-1, 2)).repeat(counts, axis=0).T
    own: NDArray[np.int64] = table[:, (table[_START] >= lows) & (table[_END] <= highs)]
    return own


def mentions_in(message: Message) -> "array[int]":
    """Its columns of the table, end to end, without its position."""
    columns: array[int] | None = message.memo.get(Mention)
    if columns is None:
        text, columns, seen = message.quotable[:_SCANNED_CHARS], array("I"), set()
        author = {"user": _USER, "assistant": _ASSISTANT}.get(message.role, _OUTPUT)
        for found in names_in(text):
            if (name := found[0]) not in seen:
                seen.add(name)
                kind = _FIGURE if name[0].isdigit() else _PHRASE if " " in name or not name.isascii() else _CODE_NAME
                is_marked = text.endswith(_MARKS, 0, found.start())
                columns.extend((name_code(name), 0, *found.span(), author, kind, is_marked))
        message.memo[Mention] = columns
    return columns


def relevance_by_message(index: Index, scores: Floats) -> Floats:
    """Each message takes its best passage's score. A reply shares that of the message that it answers."""
    relevance = np.zeros(index.end + 1)
    np.maximum.at(relevance, index.table[MESSAGE] + 1, scores)
    shared: Floats = np.maximum(relevance[1:], 0.8 * relevance[:-1])
    return shared


def overlap_by_message(names: Names, codes: Sequence[int]) -> Floats:
    """How many of the names in `codes` each message shares, the rare ones counting most, from 0 to 1."""
    table = names.table
    shared = np.bincount(table[_MESSAGE], names.shares_of(codes), names.end)
    overlap: Floats = shared / np.sqrt(np.bincount(table[_MESSAGE], minlength=names.end) + 4)
    return overlap / max(float(overlap.max(initial=0)), 1e-9)
