"""Choosing the lines of the memory block."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from ctxfold.policies.conversation.cuts import Cut
from ctxfold.policies.conversation.steps import steps
from ctxfold.policies.extraction.items import Item
from ctxfold.policies.extraction.lifecycle import Scorer
from ctxfold.policies.memory import calls, files
from ctxfold.policies.memory.quoting import Quoter
from ctxfold.policies.memory.summaries import stale_value, usable
from ctxfold.policies.state.extras import ModelSummary
from ctxfold.policies.state.lines import Layer, Line
from ctxfold.policies.text.split import passages

_MISSES = 8  # a layer is taken to be full once this many items did not fit
_FOCUS_MESSAGES = 8
_LEAST_OPENING_TOKENS = 60
_TASK_TURNS = 8


@dataclass
class MemoryBuilder:
    """Fills the layers in order of precedence. `room` is what is left of the whole block."""

    quoter: Quoter
    scorer: Scorer
    cut: Cut
    working_memory: int
    room: int
    lines: list[Line] = field(default_factory=list)
    unpinned: int = 0
    _taken: set[int] = field(default_factory=set)
    _spare: int = 0  # what earlier layers left of their shares

    def compose(self, soft_room: int, profile: Sequence[Line], summaries: Sequence[ModelSummary]) -> None:
        """Pins may use all of `room`. Everything else stays within `soft_room`."""
        layers = self.scorer.policy.layers
        scored = self._candidates()
        before = self.room
        pins = [entry for entry in scored if entry[1].pinned]
        self._fill(pins, self._share(layers.pinned), misses=4 * _MISSES)
        self.unpinned = sum(item.number not in self._taken for _, item in pins)
        self.room = min(self.room, max(soft_room - (before - self.room), soft_room // 2))
        self._tool_layers()
        self._goals(self._share(layers.summary))
        rest = [entry for entry in scored if not entry[1].pinned]
        self._fill((entry for entry in rest if entry[1].said.kind == "rule"), self._share(layers.preferences))
        self._spare = self._add_all(profile, self._spare)
        facts = [entry for entry in rest if entry[1].said.kind in ("fact", "temporary")]
        self._fill(facts, self._share(layers.facts) + self._spare // 2)
        covered = self._model_summaries(summaries)
        self._extractive_summary([entry for entry in rest if entry[1].message >= covered], self._share(layers.summary))

    def _candidates(self) -> list[tuple[int, Item]]:
        """Folded items with their scores, best first. One that is wholly replaced comes only with its replacement."""
        ledger, lowest = self.quoter.ledger, self.scorer.policy.memory.drop_below
        scored = [
            (score, item)
            for item in ledger.items
            if (score := self.scorer.score(item)) >= lowest
            and self._is_folded(item.message)
            and item.number not in ledger.repeated
            and not (item.number in ledger.changed and ledger.is_replaced(item))
        ]
        return sorted(scored, key=lambda entry: (-entry[0], -entry[1].importance, -entry[1].number))

    def _share(self, share: float) -> int:
        return int(share * self.working_memory)

    def _is_folded(self, at: int) -> bool:
        return not self.cut.keeps(at)

    def _add(self, lines: Sequence[Line], limit: int) -> int | None:
        """Adds all of `lines` or none, and gives their cost."""
        limit = min(limit, self.room)
        if sum(len(line.text) for line in lines) > 8 * limit:
            return None
        cost = sum(map(self.quoter.cost, lines))
        if cost > limit:
            return None
        self.room -= cost
        self.lines += lines
        return cost

    def _add_all(self, lines: Iterable[Line], limit: int) -> int:
        """Adds those that fit, and gives what is left of `limit`."""
        for line in lines:
            if self.quoter.allows(line.text):
                limit -= self._add([line], limit) or 0
        return limit

    def _fill(
        self, scored: Iterable[tuple[int, Item]], limit: int, layer: Layer | None = None, misses: int = _MISSES
    ) -> None:
        for _, item in scored:
            if item.number in self._taken:
                continue
            group = [self.quoter.ledger.items[number] for number in self.quoter.ledger.linked(item.number)]
            group = [member for member in group if member.number not in self._taken]
            lines = [line for member in group if (line := self._line(member, layer))]
            cost = self._add(lines, limit)
            if cost is not None:
                limit -= cost
                self._taken.update(member.number for member in group)
            elif not (misses := misses - 1):
                break
        self._spare = limit

    def _line(self, item: Item, layer: Layer | None) -> Line | None:
        if not self._is_folded(item.message) or not self.quoter.allows(item.said.text):
            return None
        last = self.scorer.steps(item)[-1]
        # A withdrawn request still names its order, which the user may go on to ask about.
        names_something = last.event == "withdrawn" and item.pinned and item.said.kind != "rule"
        if last.state in ("archived", "discarded") and not names_something:
            return None
        if item.speaker != "user" and self.quoter.overriding(item.message, item.said.text):
            return None
        usual: Layer = "rule" if item.said.kind == "rule" else "detail" if last.state == "pending" else "fact"
        linked = item.number in self.quoter.ledger.changed or item.number in self.quoter.ledger.made
        # Whatever overrides or is overridden shares one layer, so that the newest is read last.
        line = self.quoter.item("fact" if linked else layer or usual, item, last.event, self.scorer.score(item))
        return replace(line, state=last.state)

    def _tool_layers(self) -> None:
        history, layers = self.quoter.history, self.scorer.policy.layers
        taken = steps(history)
        folded = [step for step in taken if step.message < self.cut.kept]
        if not folded:
            return
        shown = [history.messages[self.cut.carrier], *history.messages[self.cut.kept : -1]]
        visible = "\n".join(m.text_and_arguments for m in shown)
        said = [m for m in history.messages[-2 * _FOCUS_MESSAGES :] if m.role == "assistant"]
        focus = "\n".join(m.text + " ".join(call.arguments[:400] for call in m.calls) for m in said)
        room = min(self._share(layers.files), self.room * 4 // 5)
        self._add_all(files.file_lines(taken, self.cut.kept, self.quoter, room, visible, focus), self.room)
        room = min(self._share(layers.calls), self.room)
        self._add_all(calls.call_lines(folded, self.quoter, room, visible), self.room)

    def _goals(self, share: int) -> None:
        """An agent's task is worth quoting at length. A chat's opening only sets the scene."""
        history = self.quoter.history
        opening, latest = history.opening_of(1), self._latest_task()
        if latest is not None and latest != opening:
            self._quote_request(latest, self.room // 2, "the latest task", is_task=True)
        is_task = self._is_task(opening)
        limit = self.room * 3 // 4 if is_task else max(share, _LEAST_OPENING_TOKENS)
        self._quote_request(opening, limit, "the opening request", is_task=is_task)

    def _is_task(self, at: int) -> bool:
        return any(message.calls for message in self.quoter.history.messages[at : at + 4])

    def _latest_task(self) -> int | None:
        """What a mere "continue" or "try again" continues."""
        history, carrier = self.quoter.history, self.cut.carrier
        least = max(_LEAST_OPENING_TOKENS, 3 * history.messages[carrier].tokens)
        turns = range(history.turns[carrier] - 1, max(0, history.turns[carrier] - _TASK_TURNS), -1)
        openings = map(history.opening_of, turns)
        return next((at for at in openings if history.messages[at].tokens > least and self._is_task(at)), None)

    def _quote_request(self, at: int, limit: int, reason: str, *, is_task: bool) -> None:
        ledger, message = self.quoter.ledger, self.quoter.history.messages[at]
        own = [item for item in ledger.items if item.message == at]
        is_archived = self.scorer.policy.scenes.archive and any(i.scene != ledger.segments[-1].scene for i in own)
        # A task counts as a whole, with its pasted parts and passing details. Other messages are their statements.
        is_spent = any(item.said.kind == "temporary" for item in own) or all(i.number in self._taken for i in own)
        if is_archived or (is_spent and not is_task) or not message.text.strip():
            return
        if not self._is_folded(at) or self.quoter.overriding(at, message.text):
            return
        limit = min(limit, self.room) - 10
        is_whole = message.tokens <= limit
        if is_whole or is_task:
            start, end = next(passages(message.text, max(10, len(message.text) * limit // message.tokens)))
            line = self.quoter.span("goal", at, start, message.text[start:end], reason)
            if self.quoter.allows(line.text) and self._add([line], self.room) is not None and is_whole:
                self._taken.update(item.number for item in own)

    def _model_summaries(self, summaries: Sequence[ModelSummary]) -> int:
        """Adopts those that still hold, and gives the end of the last."""
        history, policy, covered = self.quoter.history, self.scorer.policy, 0
        scene_start = self.quoter.ledger.segments[-1].message if policy.scenes.archive else 0
        for summary in reversed(usable(summaries, self.cut.kept)):
            if summary.start < scene_start or stale_value(summary, self.quoter.ledger):
                continue
            covers = f"turns {max(1, history.turns[summary.start])}-{history.turns[summary.end - 1]}"
            line = Line(
                "summary",
                summary.text,
                "assistant",
                0,
                summary.start,
                reason="by the summariser",
                remark=covers,
                last_turn=history.turns[summary.end - 1],
            )
            if self.quoter.allows(line.text) and self._add([line], self.room) is not None:
                covered = max(covered, summary.end)
                quoted = {(line.message, line.start) for line in self.lines}
                fresh = [fact for fact in summary.facts if (fact.message, fact.start) not in quoted]
                self._add_all((f for f in fresh if not self.quoter.overriding(f.message, f.text)), self.room)
        return covered

    def _extractive_summary(self, scored: Sequence[tuple[int, Item]], limit: int) -> None:
        """The goal and the hard facts are in already. This adds what is open and what was asked and answered."""
        self._fill((entry for entry in scored if "unfinished" in entry[1].said.cues), limit // 2, "open")
        goals = [entry for entry in scored if entry[1].said.kind == "goal" and len(entry[1].said.terms) > 1]
        self._fill(goals, limit // 2 + self._spare, "done")
