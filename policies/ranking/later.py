"""The chance that a passage is needed at some later turn, which is what earns it a place in the memory."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.extraction.lifecycle import Scorer
from ctxfold.policies.ranking.index import (
    ASKS,
    ASSISTANT,
    FIGURES,
    FIRST_PERSON,
    MESSAGE,
    ROLE,
    TOKENS,
    USER,
    WHOLE_TOKENS,
    Index,
)
from ctxfold.policies.ranking.model import Features, Wording
from ctxfold.policies.text.split import sentences

_CANDIDATES = 1500  # the latest; in a longer conversation, older ones are left to pins and recall
_LONG_REPLY_TOKENS = 60


def later_features(
    history: History, index: Index, scorer: Scorer, wording: Wording
) -> tuple[NDArray[np.intp], Features]:
    """The passages in which someone talks, or the assistant speaks of itself, and their features."""
    table = index.table
    speaks = index.is_talk | ((table[ROLE] == ASSISTANT) & (table[FIRST_PERSON] > 0))
    chosen = np.flatnonzero(speaks)[-_CANDIDATES:]
    at, spans = table[MESSAGE][chosen], index.spans(chosen.tolist())
    said = np.reshape([wording_of(history.messages[m], start, end, wording) for m, start, end, _ in spans], (-1, 2))
    scores, messages = defaultdict(list), set(at.tolist())
    for item in scorer.ledger.items:
        if item.message in messages:
            scores[item.message].append((item.said.start, scorer.score(item)))
    totals, is_user = np.array([*history.totals, history.totals[-1]]), table[ROLE][chosen] == USER
    reply = np.minimum(totals[at + 2] - totals[at + 1], _LONG_REPLY_TOKENS)
    is_statement = is_user & (table[ASKS][chosen] == 0)
    return chosen, {
        "wording": said[:, 0] / 4,
        "known_words": said[:, 1],
        "score": [max((s for low, s in scores[m] if start <= low < end), default=0) / 50 for m, start, end, _ in spans],
        "is_user": is_user,
        "asks": table[ASKS][chosen],
        "figures": table[FIGURES][chosen],
        "rarity": index.rarity[chosen] * 2,
        "tokens": np.log(table[TOKENS][chosen]) / 2,
        "share_of_message": np.minimum(table[TOKENS][chosen] / (table[WHOLE_TOKENS][chosen] - 4).clip(1), 1),
        "reply_tokens": is_user * reply / _LONG_REPLY_TOKENS,
        "usual_reply_tokens": reply[is_user].mean() / _LONG_REPLY_TOKENS if is_user.any() else 1,
        "usually_states": is_statement.sum() / max(1, is_user.sum()),
    }


def wording_of(message: Message, start: int, end: int, wording: Wording) -> tuple[float, float]:
    """That of the passage's most lasting sentence."""
    key = Wording, id(wording), start
    if key not in message.memo:
        text = message.quotable
        said = (wording.score(text[low:high]) for low, high in sentences(text, start, end))
        message.memo[key] = max(said, default=(wording.bias, 0.0))
    found: tuple[float, float] = message.memo[key]
    return found
