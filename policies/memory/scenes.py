"""Scenes: stretches of a conversation about one topic."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from policies.history import History
from policies.memory.passages import shared_terms
from policies.memory.statements import Statement
from policies.text.lexicon import lexicon
from policies.text.terms import terms

Cause = Literal["start", "named", "announced", "detected", "closing", "return"]

_RECENT_MESSAGES = 6
_RECENT_VISITS = 20
_CONTINUES = frozenset(
    {
        "anaphora",
        "correction",
        "amendment",
        "withdrawal",
        "backreference",
        "closing",
        "own_affairs",
        "your_words",
        "follow_up",
    }
)


class Visit(NamedTuple):
    """From `message` on, the talk is in `scene`. A scene's number is the position of its first visit."""

    message: int
    turn: int
    scene: int
    cause: Cause
    name: str
    tags: frozenset[int]  # the terms that it opened with


def next_visit(
    history: History, at: int, said: Sequence[Statement], visits: Sequence[Visit], name: str, *, detect: bool
) -> Visit | None:
    """The visit that the user message `at` begins, if it changes the scene."""
    own = [statement for statement in said if statement.own]
    tags = frozenset(term for statement in own[:8] for term in statement.terms)

    def visit(cause: Cause, scene: int = len(visits)) -> Visit:
        return Visit(at, history.turns[at], scene, cause, name, tags)

    if not visits:
        return visit("start")
    if name:
        earlier = next((v.scene for v in visits if v.name == name), None)
        if name == visits[-1].name:
            return None
        return visit("named") if earlier is None else visit("return", earlier)
    if not detect:
        return None
    cues = frozenset().union(*(statement.cues for statement in own))
    if "return" in cues and len(visits) > 1:
        return visit("return", _scene_meant(history.messages[at].text, visits, "first_topic" in cues))
    if "new_topic" in cues:
        return visit("announced")
    if tags and not cues & _CONTINUES and _follows_closing(history, at):
        return visit("closing")
    asked = [s for s in own if s.cues & {"question", "request"}]
    if not asked or any(statement.cues & _CONTINUES for statement in own[own.index(asked[0]) :]):
        return None
    if not _is_new(history, at, set(tags), visits[-1]):
        return None
    resumed = max(reversed(visits[-_RECENT_VISITS:]), key=lambda earlier: len(tags & earlier.tags))
    return visit("return", resumed.scene) if len(tags & resumed.tags) * 2 >= len(tags) else visit("detected")


def _scene_meant(text: str, visits: Sequence[Visit], first: bool) -> int:
    named = set(terms(lexicon().without("pointer", text)))
    others = [visit for visit in visits if visit.scene != visits[-1].scene] or visits
    best = max(reversed(others), key=lambda visit: len(named & visit.tags))
    return others[0].scene if first and not named & best.tags else best.scene


def _follows_closing(history: History, at: int) -> bool:
    before = history.messages[history.opening_of(history.turns[at] - 1)].text
    return len(before) < 120 and lexicon().has("closing", before)


def _is_new(history: History, at: int, tags: set[int], current: Visit) -> bool:
    known = tags & current.tags
    for message in history.messages[max(current.message, at - _RECENT_MESSAGES) : at][::-1]:
        known |= shared_terms(tags, message)
        if len(known) * 5 > len(tags):
            return False
    return bool(tags)
