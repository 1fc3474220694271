"""An item's score and state. Both follow from the ledger, so they are worked out when needed and never stored."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ctxfold.policies.caching import lazy
from ctxfold.policies.extraction.items import Item
from ctxfold.policies.extraction.ledger import Ledger
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.state import TimelineEntry

ItemState = Literal["pending", "active", "referenced", "archived", "discarded"]

_LIVE: tuple[ItemState, ...] = ("pending", "active", "referenced")

# Event: the states that it applies in, and where it leads. In any other state it changes nothing.
TRANSITIONS: dict[str, tuple[tuple[ItemState, ...], ItemState]] = {
    "pinned": (("pending",), "active"),
    "scored high": (("pending",), "active"),
    "used again": ((*_LIVE, "archived"), "referenced"),
    "faded": (("active", "referenced"), "pending"),
    "scored low": (_LIVE, "archived"),
    "scene left": (_LIVE, "archived"),
    "scene restored": (("archived",), "active"),
    "task ended": (_LIVE, "archived"),
    "expired": (_LIVE, "archived"),
    "repeated": (_LIVE, "archived"),
    "replaced": ((*_LIVE, "archived"), "discarded"),
}

_REUSE_POINTS = 8
_RELEVANCE_POINTS = 20
# A stated value stays as true as it was, so half of its importance does not decay.
_FLOOR = 0.5
# Even less decays of an identifier or something that the user went out of their way to say.
_FIRM_FLOOR, _FIRM_IMPORTANCE = 0.8, 80


class StateChange(NamedTuple):
    turn: int
    event: str
    state: ItemState


def entry_at(timeline: Sequence[TimelineEntry], message: int) -> TimelineEntry | None:
    position = bisect_right(timeline, message, key=lambda entry: entry.message)
    return timeline[position - 1] if position else None


@dataclass
class Scorer:
    """Judges items as of one request."""

    ledger: Ledger
    policy: Policy
    turn: int
    request_terms: set[int]
    timeline: Sequence[TimelineEntry] = ()
    now: float = 0
    _scores: dict[int, int] = field(default_factory=dict, init=False)
    _ages: dict[object, int] = field(default_factory=dict, init=False)

    def score(self, item: Item) -> int:
        if item.number not in self._scores:
            self._scores[item.number] = 100 if item.pinned else self._decayed(item)
        return self._scores[item.number]

    def _decayed(self, item: Item) -> int:
        said, settings = item.said, self.policy.memory
        uses = self.ledger.uses.get(item.number, ())
        weight = 1.0
        if not said.lasting:
            weight = 0.5 ** ((self.turn - (uses[-1] if uses else item.turn)) / settings.half_life_turns)
            if settings.half_life_hours and (entry := entry_at(self.timeline, item.message)):
                weight *= 0.5 ** (max(0, self.now - entry.at) / 3600 / settings.half_life_hours)
            floor = (
                _FIRM_FLOOR if said.deliberate or said.importance >= _FIRM_IMPORTANCE else _FLOOR * bool(said.values)
            )
            weight = floor + (1 - floor) * weight
        if item.template and self.ledger.is_routine(item):
            weight /= 2
        shared = len(self.request_terms.intersection(said.terms))
        relevance = shared and shared / min(len(self.request_terms), len(said.terms) + 2)
        return min(
            99, int(item.importance * weight + _REUSE_POINTS * min(len(uses), 2) + _RELEVANCE_POINTS * relevance)
        )

    def steps(self, item: Item) -> list[StateChange]:
        steps = [StateChange(item.turn, "mentioned", "pending")]
        for turn, event in self._events(item):
            sources, target = TRANSITIONS[event]
            if steps[-1].state in sources:
                steps.append(StateChange(turn, event, target))
        return steps

    def dated_steps(self, item: Item) -> list[StateChange]:
        """Like `steps`, but with each fall of its score at the turn when that came about, and not at the present."""
        *earlier, last = self.steps(item)
        if last.event not in ("faded", "scored low"):
            return [*earlier, last]
        settings, since = self.policy.memory, earlier[-1].turn
        if earlier[-1].state != "pending":
            earlier.append(StateChange(max(since, self._turn_below(item, settings.keep_above + 1)), "faded", "pending"))
        if last.event == "scored low":
            earlier.append(last._replace(turn=max(since, self._turn_below(item, settings.drop_below))))
        return earlier

    def _turn_below(self, item: Item, score: int) -> int:
        said, uses = item.said, self.ledger.uses.get(item.number, ())
        since = uses[-1] if uses else item.turn
        is_routine = self.ledger.is_routine(item)
        alike = (
            score,
            item.importance,
            said.importance,
            said.lasting,
            said.deliberate,
            bool(said.values),
            len(uses),
            is_routine,
        )
        if alike not in self._ages:

            def is_below(age: int) -> bool:
                return Scorer(self.ledger, self.policy, since + age, set()).score(item) < score

            self._ages[alike] = bisect_left(range(self.turn + 1), True, key=is_below)
        return min(self.turn, since + self._ages[alike])

    def _events(self, item: Item) -> list[tuple[int, str]]:
        ledger, settings = self.ledger, self.policy.memory
        events = []
        if item.pinned or item.importance > settings.keep_above:
            events.append((item.turn, "pinned" if item.pinned else "scored high"))
        events += [(turn, "used again") for turn in ledger.uses.get(item.number, ()) if turn >= item.turn]
        if item.number in ledger.repeated:
            events.append((ledger.items[ledger.repeated[item.number]].turn, "repeated"))
        for change in ledger.changed.get(item.number, ()):
            if change.is_sure and not self._outlives(item):
                events.append((ledger.items[change.new].turn, change.kind))
        if item.said.kind == "temporary":
            events += [(turn, "task ended") for turn in self._task_ends if turn > item.turn][:1]
            if self.turn > item.turn + settings.temporary_turns:
                events.append((item.turn + settings.temporary_turns, "expired"))
        events.sort(key=lambda event: event[0])
        return events + self._present_events(item)

    def _present_events(self, item: Item) -> list[tuple[int, str]]:
        if item.pinned:
            return []
        settings, score, segments = self.policy.memory, self.score(item), self.ledger.segments
        if self.policy.scenes.archive and not item.said.lasting and segments:
            after = bisect_right(segments, item.message, key=lambda segment: segment.message)
            if after < len(segments):
                back = [(segments[-1].turn, "scene restored")] if segments[-1].scene == item.scene else []
                return [(segments[after].turn, "scene left"), *back]
        event = (
            "scored high" if score > settings.keep_above else "faded" if score >= settings.drop_below else "scored low"
        )
        return [(self.turn, event)]

    def _outlives(self, item: Item) -> bool:
        """Whether it says anything that the statements that replaced its values do not."""
        left = set(item.said.terms)
        for change in self.ledger.changed[item.number]:
            if change.is_sure:
                left -= {*change.value_terms, *self.ledger.items[change.new].said.terms}
        return bool(left)

    @lazy
    def _task_ends(self) -> list[int]:
        return [segment.turn for segment in self.ledger.segments if segment.cause in ("closing", "announced", "named")]
