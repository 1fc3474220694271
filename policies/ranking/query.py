"""The newest message as queries: each of its sentences."""

import re
from itertools import chain
from typing import NamedTuple

import numpy as np

from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.speakers import own_span
from ctxfold.policies.ranking.model import Floats, Wording
from ctxfold.policies.text.split import query_text, sentences
from ctxfold.policies.text.terms import terms

_MOST_SENTENCES = 16
_CLAUSE = re.compile(r"(?:[^:：]|:(?!\s))+[:：]?")


class Query(NamedTuple):
    text: str
    sentences: list[str]
    topics: list[str]  # what each sentence is about
    terms: list[int]  # of them all, each once
    holds: Floats  # a row for each sentence, with 1 for each term in it


def query_of(history: History, at: int, wording: Wording) -> Query:
    start, end = own_span(history, at)
    return read_query(history.messages[at].text[start:end], wording)


def read_query(message: str, wording: Wording) -> Query:
    text = query_text(message)
    said = clauses(text)
    topics = list(map(wording.without_telling_words, said))
    by_sentence = list(map(terms, topics))
    columns = {term: at for at, term in enumerate(dict.fromkeys(chain.from_iterable(by_sentence)))}
    holds = np.zeros((len(said), len(columns)))
    for row, held in zip(holds, by_sentence, strict=True):
        row[list(map(columns.__getitem__, held))] = 1
    return Query(text, said, topics, list(columns), holds)


def clauses(text: str) -> list[str]:
    """What follows a colon stands alone, so that "Put this in an email: when do I land?" holds a plain question."""
    said = [part.strip() for start, end in sentences(text) for part in _CLAUSE.findall(text[start:end])]
    return said if len(said) <= _MOST_SENTENCES else said[: _MOST_SENTENCES // 2] + said[-_MOST_SENTENCES // 2 :]
