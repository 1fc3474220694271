"""Quoting the best-scoring passages within a number of tokens."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ctxfold.policies.conversation.cuts import Cut
from ctxfold.policies.memory.quoting import Quoter, label_tokens
from ctxfold.policies.ranking.index import LENGTH, TOKENS, Floats, Index
from ctxfold.policies.state.lines import Layer, Line

_CANDIDATES = 300
_WORTH_QUOTING = 0.1  # of the best score
_SIZE_PENALTY = 0.4
_SMALLEST_LINE_TOKENS = 14
_DISTINCTIVE_CHARS = 60


@dataclass
class Shown:
    """What the prompt already holds."""

    texts: set[str]
    cut: Cut | None = None
    elsewhere: frozenset[int] = frozenset()  # messages not to quote for another reason

    def is_visible(self, at: int) -> bool:
        return at in self.elsewhere or (self.cut is not None and self.cut.keeps(at))

    def has(self, at: int, text: str) -> bool:
        # A short line such as a phone number means something else in each place where it stands.
        return self.is_visible(at) or (text in self.texts and len(text) > _DISTINCTIVE_CHARS)


def ranked(index: Index, scores: Floats) -> list[tuple[int, float]]:
    """Passages worth their tokens, best first."""
    worthy = np.flatnonzero((scores > _WORTH_QUOTING * scores.max()) & (index.table[LENGTH] > 0))
    value = scores[worthy] / (index.table[TOKENS][worthy] + label_tokens("user")) ** _SIZE_PENALTY
    # Rounded, because processors differ in the last bit of a power.
    order = worthy[np.argsort(-value.round(9), kind="stable")[:_CANDIDATES]]
    return list(zip(order.tolist(), scores[order].tolist(), strict=True))


def quote_passages(
    index: Index,
    ranking: Iterable[tuple[int, float]],
    quoter: Quoter,
    room: int,
    shown: Shown,
    layer: Layer,
    reason: str,
) -> list[Line]:
    """The ranked passages that fit `room`, best first, each followed by whatever later replaced a value in it."""
    lines: list[Line] = []
    overrides: set[int] = set()
    scored = dict(ranking)
    for score, (at, start, end, tokens) in zip(scored.values(), index.spans(list(scored)), strict=True):
        if room < _SMALLEST_LINE_TOKENS:
            break
        message = quoter.history.messages[at]
        cost, text = tokens + label_tokens(message.role), message.text[start:end]
        if cost > room or shown.has(at, text) or not quoter.allows(text):
            continue
        later = quoter.overriding(at, text)
        remark = f"but see turn {later[-1].turn}" if later else ""
        line = quoter.span(
            layer, at, start, text, reason, score=min(100, round(score * 60)), remark=remark, changed=bool(later)
        )
        # Also when the prompt holds them already: the note comes after, and the newest word has to be read last.
        missing = [item for item in later if item.number not in overrides]
        companions = [quoter.item(layer, item, f"overrides turn {line.turn}") for item in missing]
        cost += sum(map(quoter.cost, companions)) + len(line.remark) // 2
        if cost <= room and all(quoter.allows(companion.text) for companion in companions):
            room -= cost
            lines += [line, *companions]
            overrides.update(item.number for item in missing)
            shown.texts.add(text)
    return _joined(lines, quoter)


def _joined(lines: list[Line], quoter: Quoter) -> list[Line]:
    """Neighbouring and overlapping quotations of one message as one, in the place of the best of them."""
    joined: list[tuple[int, Line]] = []
    for rank, line in sorted(enumerate(lines), key=lambda entry: (entry[1].message, entry[1].start)):
        if joined and (last := joined[-1][1]).message == line.message:
            text, end = quoter.history.messages[line.message].text, last.start + len(last.text)
            is_verbatim = text.startswith(last.text, last.start) and text.startswith(line.text, line.start)
            if is_verbatim and not text[end : line.start].strip():
                whole = text[last.start : max(end, line.start + len(line.text))]
                score, remark = max(last.score, line.score), max(last.remark, line.remark, key=len)
                joined[-1] = (
                    min(rank, joined[-1][0]),
                    replace(last, text=whole, score=score, remark=remark, changed=last.changed or line.changed),
                )
                continue
        joined.append((rank, line))
    return [line for _, line in sorted(joined, key=lambda entry: entry[0])]
