"""The messages of a prompt, each with the changes that its state calls for."""

from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import Rewrite
from ctxfold.policies.formats.request import Request
from ctxfold.policies.state.state import State


def outgoing_messages(request: Request, history: History, state: State) -> list[tuple[int, bytes | None]]:
    """Each message's position, and its bytes if they are rewritten."""
    fold, added, signed_from = state.fold, state.added_texts(), state.signed_from
    clips = {at: chars for at, chars, _ in fold.clips} if fold else {}
    stale, moved = _markers(request, history, state)
    changed = added.keys() | clips.keys() | stale
    parts: list[tuple[int, bytes | None]] = []
    for at in state.positions(history):
        message = history.messages[at]
        strip = message.signed and at < signed_from
        orphaned = bool(message.answers and fold and not fold.cut.keeps(at - 1))
        if at in changed or strip or orphaned or message.imitates_block:
            front, behind = added.get(at, ("", ""))
            marker = moved if fold and at == fold.carrier else b""
            rewrite = Rewrite(
                front, strip, clips.get(at, 0), behind, message.imitates_block, at in stale, marker, orphaned
            )
            parts.append((at, history.rewritten(at, rewrite) if any(rewrite) else None))
        else:
            parts.append((at, None))
    return parts


def _markers(request: Request, history: History, state: State) -> tuple[set[int], bytes]:
    """The messages whose cache markers an earlier request set, and the marker that the carrier takes over.

    So a prompt never has more markers than its request, and they keep their order.
    """
    supplied, messages = len(history) - len(request.conversation), history.messages
    marked = [at for at in history.marked if messages[at].marker]
    current = [
        at
        for at in marked
        if not supplied or (at >= supplied and messages[at].raw == bytes(request.conversation[at - supplied]))
    ]
    fold, stale = state.fold, set(marked).difference(current)
    if fold is None or not {fold.carrier, *fold.pinned}.isdisjoint(current):
        return stale, b""
    return stale, next((messages[at].marker for at in current if not fold.cut.keeps(at)), b"")
