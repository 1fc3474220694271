"""Figures that need whole records: whether replies drew on a prompt's memory."""

from collections import Counter
from collections.abc import Iterator

from ctxfold.policies.conversation.history import History
from ctxfold.policies.formats.request import Request
from ctxfold.policies.state.state import Block, Fold
from ctxfold.policies.text.terms import terms
from ctxfold.proxy.audit.logged import Reader, reply_of
from ctxfold.storage.records import Record

_LAYERS = {"summaries": ("summary",), "recalls": ("recall", "scene")}
_TELLING_TERMS = 2  # one shared word is often chance


def judge(record: Record, reader: Reader) -> Counter[str]:
    """Counts `summaries` and `recalls`, and of those `summaries_used` and `recalls_used`."""
    counts: Counter[str] = Counter()
    if (fold := record.state.fold) is None:
        return counts
    request, history, _ = reader.arguments(record)
    replies = list(_replies(request, history.continued(len(history), reply_of(record)), fold))
    for block in record.state.blocks:
        for name, layers in _LAYERS.items():
            quoted = {term for line in block.lines if line.layer in layers for term in terms(line.text)}
            later = [new for at, new in replies if at >= _first_sent_before(block, fold)]
            if quoted and later:
                counts.update({name: 1, f"{name}_used": int(any(len(new & quoted) >= _TELLING_TERMS for new in later))})
    return counts


def _first_sent_before(block: Block, fold: Fold) -> int:
    """The position of the first message that a model could have written with `block` in its prompt."""
    return fold.seen if block.kind == "memory" else block.message


def _replies(request: Request, history: History, fold: Fold) -> Iterator[tuple[int, set[int]]]:
    """Each reply in view, with its words that no verbatim message before it holds."""
    seen = {term for message in request.instructions(history.encoding) for term in terms(message.text)}
    for at in fold.cut.positions(history):
        words = set(terms(history.messages[at].readable))
        if history.messages[at].role == "assistant":
            yield at, words - seen
        seen |= words
