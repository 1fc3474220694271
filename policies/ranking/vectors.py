"""The vectors of folded passages. They are made when a search first needs them, which most agents never do."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.speakers import own_span
from ctxfold.policies.ranking.index import own_texts
from ctxfold.policies.text.embedding import Embedder, Vectors
from ctxfold.policies.text.split import Span


class _Embedded(NamedTuple):
    end: int
    parts: tuple[Vectors, ...] = ()  # none, or all the rows in one


def vectors_of(history: History, end: int, embedder: Embedder) -> Vectors:
    """A row for each passage in the index of the first `end` messages."""
    known = history.memo.furthest(embedder, end, _Embedded(0))
    if known.end < end:
        new: list[Vectors] = []
        for is_made, run in groupby(
            history.read_between(known.end, end), lambda at: embedder in history.messages[at].memo
        ):
            if is_made:
                new += [message_vectors(history, at, embedder) for at in run]
            else:
                new.append(embedder.embed([text for at in run for text in own_texts(history, at)]))
        for message in history.messages[known.end : end]:
            message.memo.pop(embedder, None)
        history.memo.put(embedder, known := _Embedded(end, (np.concatenate([*known.parts, *new]),)))
    return known.parts[0]


def embedded_messages(history: History, embedder: Embedder) -> int:
    return history.memo.furthest(embedder, len(history), _Embedded(0)).end


def message_vectors(history: History, at: int, embedder: Embedder) -> Vectors:
    """They stay with their message until `vectors_of` takes them in."""
    memo, span = history.messages[at].memo, own_span(history, at)
    made: tuple[Span, Vectors] | None = memo.get(embedder)
    if made is None or made[0] != span:
        made = memo[embedder] = span, embedder.embed(own_texts(history, at))
    return made[1]
