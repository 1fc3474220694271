"""Figures that need whole records: which facts a prompt still holds, and whether replies drew on its memory."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from ctxfold.policies.conversation.history import History
from ctxfold.policies.explain.explanation import explain
from ctxfold.policies.formats.request import Request
from ctxfold.policies.state.state import Block, Fold
from ctxfold.policies.text.json import BadRequest, read_object
from ctxfold.policies.text.terms import terms
from ctxfold.proxy.audit.logged import Reader
from ctxfold.storage.records import Record

_LAYERS = {"summaries": ("summary",), "recalls": ("recall", "scene")}
_TELLING_TERMS = 2  # one shared word is often chance


def judge(record: Record, reader: Reader) -> Counter[str]:
    """Counts `facts`, `summaries` and `recalls`, and of those `facts_kept`, `summaries_used` and `recalls_used`."""
    counts: Counter[str] = Counter()
    if (fold := record.state.fold) is None:
        return counts
    request, history, policy = reader.arguments(record)
    for fact in explain(request, history, record.state, policy, record.extras).facts:
        is_current = fact.speaker == "user" and fact.kind in ("fact", "rule") and fact.state != "discarded"
        if is_current and fact.place != "message":
            counts.update(facts=1, facts_kept=int(bool(fact.place)))
    replies = list(_replies(request, _with_reply(history, record), fold))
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


def _with_reply(history: History, record: Record) -> History:
    with suppress(BadRequest):
        if reply := record.format.reply_messages(read_object(record.reply or b"")):
            return history.reading(len(history), reply)
    return history


def _replies(request: Request, history: History, fold: Fold) -> Iterator[tuple[int, set[int]]]:
    """Each reply in view, with its words that no verbatim message before it holds."""
    seen = {term for message in request.instructions(history.encoding) for term in terms(message.text)}
    for at in fold.cut.positions(history):
        words = set(terms(history.messages[at].readable))
        if history.messages[at].role == "assistant":
            yield at, words - seen
        seen |= words
