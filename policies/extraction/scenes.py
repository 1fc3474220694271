"""Scenes: stretches of a conversation about one topic."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.passages import shared_terms
from ctxfold.policies.extraction.statements import Statement
from ctxfold.policies.text.lexicon import has_cue, without_cue
from ctxfold.policies.text.terms import terms

Cause = Literal["start", "named", "announced", "detected", "closing", "return"]

_RECENT_MESSAGES = 6
_RECENT_SEGMENTS = 20
_CONTINUES = frozenset(
    {
        "anaphora",
        "correction",
        "amendment",
        "withdrawal",
        "closing",
        "your_words",
        "follow_up",
    }
)


class Segment(NamedTuple):
    """From `message` on, the talk is in `scene`. A scene's number is the position of its first segment."""

    message: int
    turn: int
    scene: int
    cause: Cause
    name: str
    tags: frozenset[int]  # the terms that it opened with


def next_segment(
    history: History, at: int, said: Sequence[Statement], segments: Sequence[Segment], name: str, *, detect: bool
) -> Segment | None:
    """The segment that the user message `at` begins, if it changes the scene."""
    own = [statement for statement in said if statement.own]
    tags = frozenset(term for statement in own[:8] for term in statement.terms)

    def segment(cause: Cause, scene: int = len(segments)) -> Segment:
        return Segment(at, history.turns[at], scene, cause, name, tags)

    if not segments:
        return segment("start")
    if name:
        earlier = next((v.scene for v in segments if v.name == name), None)
        if name == segments[-1].name:
            return None
        return segment("named") if earlier is None else segment("return", earlier)
    if not detect:
        return None
    cues = frozenset().union(*(statement.cues for statement in own))
    if "return" in cues and len(segments) > 1:
        return segment("return", _scene_meant(history.messages[at].text, segments, "first_topic" in cues))
    if "new_topic" in cues:
        return segment("announced")
    if tags and not cues & _CONTINUES and _follows_closing(history, at):
        return segment("closing")
    asked = [s for s in own if s.cues & {"question", "request"}]
    if not asked or any(statement.cues & _CONTINUES for statement in own[own.index(asked[0]) :]):
        return None
    if not _is_new(history, at, set(tags), segments[-1]):
        return None
    resumed = max(reversed(segments[-_RECENT_SEGMENTS:]), key=lambda earlier: len(tags & earlier.tags))
    return segment("return", resumed.scene) if len(tags & resumed.tags) * 2 >= len(tags) else segment("detected")


def _scene_meant(text: str, segments: Sequence[Segment], first: bool) -> int:
    named = set(terms(without_cue("pointer", text)))
    others = [segment for segment in segments if segment.scene != segments[-1].scene] or segments
    best = max(reversed(others), key=lambda segment: len(named & segment.tags))
    return others[0].scene if first and not named & best.tags else best.scene


def _follows_closing(history: History, at: int) -> bool:
    before = history.messages[history.opening_of(history.turns[at] - 1)].text
    return len(before) < 120 and has_cue("closing", before)


def _is_new(history: History, at: int, tags: set[int], current: Segment) -> bool:
    known = tags & current.tags
    for message in history.messages[max(current.message, at - _RECENT_MESSAGES) : at][::-1]:
        known |= shared_terms(tags, message)
        if len(known) * 5 > len(tags):
            return False
    return bool(tags)
