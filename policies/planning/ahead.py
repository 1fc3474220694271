"""Work that a coming fold or recall will need, in small steps. It only fills caches, so no prompt depends on it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.passages import passages
from ctxfold.policies.extraction.ledger import ledger_of
from ctxfold.policies.extraction.statements import statements
from ctxfold.policies.planning.plan import Plan
from ctxfold.policies.ranking.index import FIRST_PERSON, ROWS, TALK_TOKENS, columns_of
from ctxfold.policies.ranking.later import wording_of
from ctxfold.policies.ranking.model import fitted
from ctxfold.policies.ranking.names import mentions_in
from ctxfold.policies.ranking.search import LEAST_ASCII_SHARE, ascii_share
from ctxfold.policies.ranking.vectors import embedded_messages, message_vectors, vectors_of
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Extras
from ctxfold.policies.text.embedding import LOADED, Embedder, bundled
from ctxfold.policies.text.split import query_text

_NEAR_A_FOLD = 0.8  # of the budget
# Until a conversation has this many turns, it is one task with its steps, and nothing searches it.
_SEARCHED_FROM_TURN = 3
_LOADING_TOKENS = 100_000  # loading the embeddings takes as long as reading so many


class Task(NamedTuple):
    tokens: int  # that it reads, as a measure of how long it takes
    run: Callable[[], object]


class _Read(NamedTuple):
    """The first `end` messages are ready for a fold."""

    end: int


def is_near_a_fold(planned: Plan) -> bool:
    return planned.tokens_sent >= _NEAR_A_FOLD * planned.budget


def is_due(planned: Plan, policy: Policy) -> bool:
    """Most conversations end before they come near their first fold, so nothing is done for them."""
    remembers = "summarise" in policy.strategies or "retrieve" in policy.strategies
    is_long = planned.state.fold is not None or is_near_a_fold(planned)
    return remembers and is_long and planned.action in ("passed", "appended", "folded")


def work_ahead(history: History, planned: Plan, policy: Policy, extras: Extras) -> Iterator[Task]:
    """`planned` has just been made for `history`. Each task must have run before the next is asked for."""
    fold, embedder = planned.state.fold, None
    if _uses_embeddings(history, policy, extras):
        if not (extras.embedder or bundled.cache_info().currsize):
            yield Task(_LOADING_TOKENS, bundled)
        embedder = LOADED[extras.embedder] if extras.embedder else bundled()
    if fold and embedder:
        yield from _embedding(history, fold.kept, embedder)
    key = _Read, policy.fingerprint
    start = max(history.memo.furthest(key, len(history), _Read(0)).end, fold.kept if fold else 0)
    for at in history.read_between(start, len(history)):
        tokens = history.messages[at].tokens
        yield Task(tokens, partial(_read, history, at, policy))
        if embedder:
            yield Task(tokens, partial(message_vectors, history, at, embedder))
        history.memo.put(key, _Read(at + 1))
    yield Task(len(history), partial(ledger_of, history, len(history), policy, planned.state.timeline))


def _uses_embeddings(history: History, policy: Policy, extras: Extras) -> bool:
    if history.turn < _SEARCHED_FROM_TURN or "retrieve" not in policy.strategies or not policy.recall.trust:
        return False
    newest = query_text(history.messages[history.opening_of(history.turn)].text)
    return bool(extras.embedder) or ascii_share(newest) >= LEAST_ASCII_SHARE


def _embedding(history: History, end: int, embedder: Embedder) -> Iterator[Task]:
    if (start := embedded_messages(history, embedder)) < end:
        for at in history.read_between(start, end):
            yield Task(history.messages[at].tokens, partial(message_vectors, history, at, embedder))
        yield Task(end, partial(vectors_of, history, end, embedder))


def _read(history: History, at: int, policy: Policy) -> None:
    message = history.messages[at]
    statements(history, at, policy)
    mentions_in(message)
    if history.turn >= _SEARCHED_FROM_TURN:
        may_talk = message.role == "user" or (message.role == "assistant" and message.tokens <= TALK_TOKENS)
        for passage, is_personal in zip(passages(message), columns_of(history, at)[FIRST_PERSON::ROWS], strict=True):
            if may_talk or is_personal:
                wording_of(message, passage.start, passage.end, fitted().lasting)
