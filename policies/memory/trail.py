"""The trail of an agent's folded steps: the start of its own words, the call, and the outcome."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ctxfold.policies.agents.effects import Effect, effect_of
from ctxfold.policies.agents.outcomes import (
    WHOLE_CHARS,
    Identifier,
    has_failed,
    identifiers,
    is_record,
    status_spans,
    telling_spans,
)
from ctxfold.policies.agents.vocabulary import argument, built_in
from ctxfold.policies.conversation.commands import TYPED_CALL
from ctxfold.policies.conversation.steps import Step
from ctxfold.policies.memory.quoting import Quoter, start_of
from ctxfold.policies.settings.policy import Tools
from ctxfold.policies.state.lines import GAP, Line
from ctxfold.policies.text.json import plain_text, printable, unpacked
from ctxfold.policies.text.split import Span, chunks
from ctxfold.policies.text.terms import terms

_MOST_STEPS = 400
_THOUGHT_CHARS = 100
_ARGUMENT_CHARS = 200
_MOST_IDS = 60
_LISTING_STEPS, _LISTED_IDS = 40, 6
_STORY_SHARE, _LEAST_STORY_TOKENS = 0.25, 120
_CHANGES_TOKENS = 280
_LATEST_STEPS = 3
_OF_EACH_KIND = 3


@dataclass
class Trail:
    folded: Sequence[Step]
    quoter: Quoter
    tools: Tools
    room: int
    visible: str  # all the other text in the prompt
    focus: set[int]  # the terms of the task, and of what the agent has been saying
    _calls: dict[int, Line] = field(default_factory=dict)
    _thoughts: dict[int, Line] = field(default_factory=dict)
    _known: set[str] = field(default_factory=set)

    def lines(self) -> list[Line]:
        """Steps that changed something or failed outlast reads, and reads that brought an id outlast the others."""
        newest_first = range(len(self.folded))[::-1][:_MOST_STEPS]
        latest_alike = {(self.folded[n].call.name, self.folded[n].call.arguments): n for n in reversed(newest_first)}
        distinct = sorted(latest_alike.values(), reverse=True)
        acts = self._in_turns(
            [number for number in distinct if self._matters(number) or number in newest_first[:_LATEST_STEPS]]
        )
        # Ids cannot be guessed, so they may take all the room. The story of the steps takes a part.
        story = min(self.room // 2, max(_LEAST_STORY_TOKENS, int(self.room * _STORY_SHARE)))
        before = self.room
        for number in self._in_turns([number for number in distinct if self._changes_files(number)]):
            self._put(number, keep_free=before - min(before // 2, _CHANGES_TOKENS))
        story = self._tell(acts, max(story - (before - self.room), story // 3))
        for number in distinct:
            step, effect = self.folded[number], self._effect(number)
            is_shell = argument(step.arguments, "command") and not argument(step.arguments, "path")
            named = effect.read if is_shell else _signature(step)
            if not is_record(self._result(number)) and self._unseen(identifiers(named)):
                self._put(number)
        # One record was asked for by name. Most of a list of them only came along.
        for number in sorted(distinct, key=lambda number: self._result(number)[:1] != "{"):
            ids = self._useful_ids(number)
            if ids or (is_record(self._result(number)) and self._unseen(identifiers(_signature(self.folded[number])))):
                self._put(number, ids)
        self._tell(distinct, story)
        return [*self._calls.values(), *self._thoughts.values()]

    def _useful_ids(self, number: int) -> list[Identifier]:
        """A record's ids are there to be used. Of a recent listing, only the paths that bear on the work."""
        text, effect = self._result(number), self._effect(number)
        if is_record(text):
            return self._unseen(identifiers(text))[:_MOST_IDS]
        if effect.read or not effect.is_read_only or number < len(self.folded) - _LISTING_STEPS:
            return []
        paths = [each for each in self._unseen(identifiers(text)) if "/" in each.value and ":" not in each.value]
        bearing = {
            each: len(self.focus.intersection(terms(each.value.rpartition("/")[2].rpartition(".")[0])))
            for each in paths
        }
        best = sorted(paths, key=lambda each: (-bearing[each], len(each.value)))[:_LISTED_IDS]
        return [each for each in best if bearing[each] or len(paths) <= _LISTED_IDS]

    def _tell(self, numbers: Iterable[int], limit: int) -> int:
        """Adds the steps that fit, each with the agent's words. Gives what is left of `limit`."""
        keep_free = max(0, self.room - limit)
        for number in numbers:
            self._put(number, keep_free=keep_free)
            self._put_thought(number, keep_free)
        return self.room - keep_free

    def _effect(self, number: int) -> Effect:
        return effect_of(self.folded[number], self.quoter.history, self.tools)

    def _result(self, number: int) -> str:
        step = self.folded[number]
        message = self.quoter.history.messages[step.result_message]
        return "" if step.result is None else message.quotable if len(message.results) == 1 else unpacked(step.result)

    def _changes_files(self, number: int) -> bool:
        effect = self._effect(number)
        return bool(effect.edits or effect.touched or effect.moves) and not has_failed(self._result(number))

    def _matters(self, number: int) -> bool:
        return not self._effect(number).is_read_only or has_failed(self._result(number))

    def _in_turns(self, numbers: list[int]) -> list[int]:
        """A few of each tool or program at a time, so that fifty test runs do not push out the one message sent."""
        seen, rounds = Counter[str](), {}
        for number in numbers:
            rounds[number] = seen[self._effect(number).program] // _OF_EACH_KIND
            seen[self._effect(number).program] += 1
        return sorted(numbers, key=rounds.__getitem__)

    def _unseen(self, ids: Iterable[Identifier]) -> list[Identifier]:
        return [each for each in ids if each.value not in self._known and each.value not in self.visible]

    def _put(self, number: int, ids: Sequence[Identifier] = (), keep_free: int = 0) -> None:
        if (number in self._calls and not ids) or self.room - keep_free < 15:
            return
        step, history = self.folded[number], self.quoter.history
        outcome = _outcome(self._result(number), self._effect(number), ids)
        text = _signature(step) + (f" -> {outcome}" if outcome else "")
        start = len(history.messages[step.message].text) + step.position
        line = Line(
            "calls",
            text,
            "call",
            history.turns[step.message],
            step.message,
            start,
            reason="a folded step",
            result=step.result_message,
        )
        cost = self.quoter.cost(line) - (self.quoter.cost(self._calls[number]) if number in self._calls else 0)
        if cost <= self.room - keep_free and self.quoter.allows(text):
            self.room -= cost
            self._calls[number] = line
            self._known.update(each.value for each in identifiers(text))

    def _put_thought(self, number: int, keep_free: int = 0) -> None:
        step = self.folded[number]
        if number not in self._calls or step.message in self._thoughts:
            return
        text = self.quoter.history.messages[step.message].text
        said = text[: len(text) - len(step.call.arguments)] if step.call.id == TYPED_CALL else text
        line = self.quoter.line("calls", step.message, start_of(said, _THOUGHT_CHARS), "said with a folded step")
        if line.text and self.quoter.allows_line(line) and (cost := self.quoter.cost(line)) <= self.room - keep_free:
            self.room -= cost
            self._thoughts[step.message] = line


def _signature(step: Step) -> str:
    """A file's content is left to the regions, which know whether it still holds."""
    arguments, command = step.arguments, argument(step.arguments, "command")
    if step.call.id == TYPED_CALL and list(arguments) == ["command"]:
        return _brief(command)
    has_path = argument(arguments, "path") is not None
    bodies = (
        {name for meaning in ("content", "old", "new") for name in built_in()["arguments"][meaning]}
        if has_path
        else set()
    )
    shown = [
        f"{key}: {GAP.strip() if key in bodies else _brief(value)}"
        for key, value in arguments.items()
        if not (command and key == "description")
    ]
    return f"{step.call.name}({printable(', '.join(shown)) or _brief(step.call.arguments).strip('{}')})"


def _brief(value: object) -> str:
    text = plain_text(value)
    if len(text) <= _ARGUMENT_CHARS and "<<" not in text:
        return text
    if not isinstance(value, str) and (ids := identifiers(text)[:_MOST_IDS]):
        return _joined(text, _id_spans(text, ids))
    first_row = text.lstrip().partition("\n")[0]
    return (first_row if "<<" in first_row else text)[:_ARGUMENT_CHARS] + GAP.rstrip()


def _outcome(text: str, effect: Effect, ids: Sequence[Identifier]) -> str:
    shows_file = bool(effect.read or effect.edits) and not has_failed(text)
    if len(text) <= WHOLE_CHARS and not (shows_file and effect.read) and (text.count("\n") < 3 or not shows_file):
        return text.strip()
    if shows_file and effect.edits:  # its first words say that it worked
        return _joined(text, [start_of(text.partition("\n")[0], 60)])
    spans = [] if shows_file or (ids and is_record(text)) else telling_spans(text, is_read=effect.is_read_only)
    if not spans and not ids and not effect.is_read_only:
        spans = [next(chunks(text, 60))]
    return _joined(text, sorted({*spans, *_statuses_of(text, ids), *_id_spans(text, ids)}))


def _statuses_of(text: str, ids: Sequence[Identifier]) -> list[Span]:
    """No id stands without the status of its record, or of the whole result. One that all share is given once."""
    statuses = status_spans(text) if ids else []
    if len({text[start:end] for start, end in statuses}) == 1:
        return statuses[-1:]

    def is_wanted(start: int) -> bool:
        is_outermost = text.count("{", 0, start) - text.count("}", 0, start) == 1 and text[0] == "{"
        return is_outermost or any("}, {" not in text[min(start, each.start) : max(start, each.start)] for each in ids)

    return [span for span in statuses[: 2 * _MOST_IDS] if is_wanted(span[0])]


def _id_spans(text: str, ids: Sequence[Identifier]) -> list[Span]:
    """The first id under each key brings the key along."""
    keys, spans = set(), []
    for value, key, start in sorted(ids, key=lambda each: each.start):
        led = text.rfind(f"{key}: ", max(0, start - len(key) - 4), start) if key and key not in keys else -1
        keys.add(key)
        spans.append((led if led >= 0 else start, start + len(value)))
    return spans


def _joined(text: str, spans: Sequence[Span]) -> str:
    pieces, at = [], 0
    for start, end in spans:
        if end > at:
            pieces += [GAP * (start > at + 2) or text[at:start], text[max(at, start) : end]]
            at = end
    return "".join([*pieces, GAP * (at + 2 < len(text))]).strip() if spans else ""
