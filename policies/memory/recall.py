"""Hybrid recall: which folded passages answer the newest message, and how much they are worth quoting."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from policies.memory.index import END, MESSAGE, START, TOKENS, VOICE, Floats, Index
from policies.memory.passages import shared_terms
from policies.memory.quoting import LABEL_TOKENS, Quoter
from policies.policy import Recall
from policies.state import Layer, Line
from policies.text.embedding import cosines, embed
from policies.text.terms import CJK, terms
from policies.wire.message import Message

_QUERY_EDGE_CHARS = 600
SEEDS = 6
REACH = 16
DECAY = 0.85
EXPO = 0.7
STEP = 400
FLOOR = 0.15
ALPHA = 0.15


@dataclass
class Search:
    index: Index
    question: str
    settings: Recall
    similarities: Sequence[tuple[int, float]] | None = None  # from an endpoint, instead of the bundled embeddings
    usable: NDArray[np.bool_] | None = None  # which passages may match at all

    def __post_init__(self) -> None:
        self.text = query_text(self.question)
        self.terms = list(dict.fromkeys(terms(self.text)))
        nothing = np.zeros(len(self.index))
        matchable = self.terms and len(self.index)
        self._bm25, self._held, self._weights = self.index.match(self.terms) if matchable else (nothing, nothing, {})
        if self.usable is not None:
            self._bm25, self._held = self._bm25 * self.usable, self._held * self.usable

    @cached_property
    def coverage(self) -> float:
        """The share of the question's words, by rarity, that its best folded passage holds."""
        return float(self._held.max()) / sum(self._weights.values()) if self._weights else 0.0

    def coverage_in(self, messages: Iterable[Message]) -> float:
        """The same share for the best of `messages`."""
        if not self._weights:
            return 0.0
        wanted = set(self.terms)
        held = [sum(map(self._weights.__getitem__, sorted(shared_terms(wanted, m)))) for m in messages]
        return max(held, default=0) / sum(self._weights.values())

    def scores(self) -> Floats:
        """From 0 to about 1.5 for each passage."""
        scores: Floats = self._bm25 / max(float(self._bm25.max()), 1e-9)
        if weight := self._embedding_weight():
            scores = (1 - weight) * scores + weight * self._closeness()
        scores *= np.array([EXPO, 1, self.settings.first_person])[self.index.table[VOICE]]
        usable = 1 if self.usable is None else self.usable
        scores *= usable / max(float((scores * usable).max()), 1e-9)
        scores += self.settings.neighbours * self._neighbour_credit(scores) * usable
        return scores

    def _embedding_weight(self) -> float:
        if self.similarities is not None:
            return self.settings.embeddings
        # The bundled embeddings know English only.
        return self.settings.embeddings * len(CJK.sub("", self.text)) / max(1, len(self.text))

    def _closeness(self) -> Floats:
        if self.similarities is None:
            near = cosines(self.index.vectors, embed([self.text])[0]).clip(0)
        else:
            near = np.zeros(len(self.index))
            for passage, similarity in self.similarities:
                near[passage : passage + 1] = similarity
        if self.usable is not None:
            near *= self.usable
        return near / max(float(near.max()), 1e-9)

    def _neighbour_credit(self, scores: Floats) -> Floats:
        """An answer often lies a few short turns from the words asked about, so the best matches light up theirs."""
        table, credit = self.index.table, np.zeros(len(scores))
        for seed in np.argsort(-scores, kind="stable")[:SEEDS].tolist():
            low, high = max(0, seed - REACH), seed + REACH + 1
            near = table[:, low:high]
            passed = np.cumsum(near[TOKENS])
            distance = np.abs(near[MESSAGE] - table[MESSAGE, seed]) + np.abs(passed - passed[seed - low]) / STEP
            share = scores[seed] ** 2 / (1 + distance * (1 - DECAY)) * np.where(near[VOICE] > 0, 1, 0.4)
            np.maximum(credit[low:high], share, out=credit[low:high])
        return credit


def query_text(question: str) -> str:
    """A long message asks at its start or its end."""
    if len(question) <= 2 * _QUERY_EDGE_CHARS:
        return question
    return f"{question[:_QUERY_EDGE_CHARS]}\n{question[-_QUERY_EDGE_CHARS:]}"


def ranked(index: Index, scores: Floats) -> list[tuple[int, float]]:
    """Passages worth their tokens, best first."""
    value = scores / (index.table[TOKENS] + LABEL_TOKENS) ** ALPHA
    order = np.argsort(-value.round(9), kind="stable")[:400]
    order = order[scores[order] > FLOOR * scores.max()]
    return list(zip(order.tolist(), scores[order].tolist(), strict=True))


def quote_passages(
    index: Index,
    ranking: Iterable[tuple[int, float]],
    quoter: Quoter,
    room: int,
    shown: "Shown",
    layer: Layer,
    reason: str,
) -> list[Line]:
    """The ranked passages that fit `room`, each with whatever later replaced a value in it."""
    lines: list[Line] = []
    for passage, score in ranking:
        if room < 2 * LABEL_TOKENS:
            break
        at, start, end, tokens = index.table[[MESSAGE, START, END, TOKENS], passage].tolist()
        if tokens + LABEL_TOKENS > room:
            continue
        text = quoter.history.messages[at].text[start:end]
        if shown.has(at, text) or not quoter.allows(text):
            continue
        later = quoter.overriding(at, text)
        remark = f"but see turn {later[-1].turn}" if later else ""
        group = [quoter.span(layer, at, start, text, reason, score=min(100, round(score * 66)), remark=remark)]
        for item in later:
            if not shown.is_visible(item.message) and not any(item.said.text in line.text for line in lines):
                group.append(quoter.item(layer, item, f"overrides turn {group[0].turn}"))
        cost = tokens + LABEL_TOKENS + sum(map(quoter.cost, group[1:])) + (6 if group[0].remark else 0)
        if cost <= room and all(quoter.allows(line.text) for line in group[1:]):
            room -= cost
            lines += group
            shown.texts.add(text)
    return _joined(lines, quoter)


@dataclass
class Shown:
    """What the prompt already holds."""

    texts: set[str]
    carrier: int = -1
    kept: int = 1 << 60
    elsewhere: frozenset[int] = frozenset()  # messages not to quote for another reason

    def is_visible(self, at: int) -> bool:
        return at == self.carrier or at >= self.kept or at in self.elsewhere

    def has(self, at: int, text: str) -> bool:
        # A short line such as a phone number means something else in each place where it stands.
        return self.is_visible(at) or (text in self.texts and len(text) > 60)


def _joined(lines: list[Line], quoter: Quoter) -> list[Line]:
    """Neighbouring and overlapping quotations of one message as one."""
    joined: list[Line] = []
    for line in sorted(lines, key=lambda line: (line.message, line.start, -len(line.text))):
        last = joined[-1] if joined else None
        if last and last.message == line.message:
            text, end = quoter.history.messages[line.message].text, last.start + len(last.text)
            verbatim = text.startswith(last.text, last.start) and text.startswith(line.text, line.start)
            if verbatim and not text[end : line.start].strip():
                whole = text[last.start : max(end, line.start + len(line.text))]
                joined[-1] = replace(
                    last, text=whole, score=max(last.score, line.score), remark=last.remark or line.remark
                )
                continue
        joined.append(line)
    return joined
