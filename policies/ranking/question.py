"""The newest message, read as a question to the memory."""

from itertools import chain
from typing import NamedTuple

from ctxfold.policies.text.lexicon import lexicon
from ctxfold.policies.text.split import query_text, sentences
from ctxfold.policies.text.terms import terms

_POINTS_BACK = frozenset({"backreference", "return", "your_words"})
_ASKS = frozenset({"question", "own_affairs", "speech", *_POINTS_BACK})
# Every turn is read for these, so the full ledger's many other patterns wait for the fold.
_CUES = _ASKS | {"first_person", "past", "anaphora"}


class Asking(NamedTuple):
    """A sentence that asks for something."""

    cues: frozenset[str]
    size: int  # in terms


class Question(NamedTuple):
    text: str
    topic: str  # without words such as "earlier" and "go back to", which say that something is wanted but not what
    terms: list[int]
    sentences: int
    asking: list[Asking]
    cues: frozenset[str]  # of all the asking sentences


def read_question(message: str) -> Question:
    text = query_text(message)
    said = [text[start:end] for start, end in sentences(text)]
    by_sentence = list(map(terms, said))
    read = zip((lexicon().cues(sentence, _CUES) for sentence in said), map(len, by_sentence), strict=True)
    asking = [Asking(cues, size) for cues, size in read if cues & _ASKS]
    all_cues = frozenset().union(*(sentence.cues for sentence in asking))
    topic = lexicon().without("pointer", text) if all_cues & _POINTS_BACK else text
    found = chain.from_iterable(by_sentence) if topic is text else terms(topic)
    return Question(text, topic, list(dict.fromkeys(found)), len(said), asking, all_cues)
