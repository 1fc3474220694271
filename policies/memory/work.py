"""What an agent needs besides its user's words: instructions that it loaded, its plan, its trail and its files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import basename

from msgspec.structs import replace

from ctxfold.policies.agents.effects import effect_of, holds_plan, is_report
from ctxfold.policies.agents.outcomes import WHOLE_CHARS, is_record
from ctxfold.policies.agents.vocabulary import is_listed
from ctxfold.policies.caching import lazy
from ctxfold.policies.conversation.cuts import Cut
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.instructions import is_only_instructions
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.conversation.steps import Step, steps
from ctxfold.policies.memory.files import file_lines
from ctxfold.policies.memory.quoting import start_of
from ctxfold.policies.memory.selection import Selection
from ctxfold.policies.memory.trail import Trail
from ctxfold.policies.ranking.model import fitted
from ctxfold.policies.ranking.names import Mention, codes_in, likely_names, names_of, overlap_by_message
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.lines import GAP, Line
from ctxfold.policies.text.json import unpacked
from ctxfold.policies.text.names import name_codes
from ctxfold.policies.text.split import query_text
from ctxfold.policies.text.terms import terms

_FOCUS_MESSAGES = 16
_MOST_REMINDERS = 3
_REMINDER = re.compile(r"<([\w-]*(?:reminder|instructions?))>.*?</\1>", re.DOTALL)
_FROM_THE_USER = re.compile(
    r"\W*(?:the )?user(?: has|'s)? \w+|\W*用户|.{0,200}<(?:feedback|answer|user_message)>", re.IGNORECASE | re.DOTALL
)
_LIST_ITEM = re.compile(r"^\s*(?:[-*•]|\d+[.)、])\s*\S", re.MULTILINE)
_NAME_WORTH = 0.08  # an agent that has lost a name must search for it again
_LEAST_TRAIL_TOKENS = 560
_MATURE_AFTER = 3  # times the working memory


@dataclass
class Work:
    selection: Selection
    cut: Cut
    policy: Policy
    working_memory: int

    @lazy
    def _steps(self) -> list[Step]:
        return steps(self._history)

    @lazy
    def folded(self) -> list[Step]:
        return [step for step in self._steps if step.message < self.cut.kept]

    @property
    def _history(self) -> History:
        return self.selection.quoter.history

    @lazy
    def _in_view(self) -> list[Message]:
        return [self._history.messages[at] for at in self.cut.positions(self._history)]

    def add_instructions(self) -> None:
        """The latest of each, the newest first."""
        latest = {}
        for step in self.folded:
            read = effect_of(step, self._history, self.policy.tools).read
            is_named = any(
                is_listed("instructions", name, self.policy.tools) for name in (step.call.name, basename(read))
            )
            if step.result and (is_named or (not read and _FROM_THE_USER.match(step.result))):
                latest[read or step.call.text] = step
        for step in sorted(latest.values(), key=lambda step: -step.message):
            self._add_result(step, "instructions or an answer that came as a result", self.selection.room // 2)
        for at, message in reversed(list(enumerate(self._history.messages[: self.cut.kept]))):
            if message.is_result and message.results[-1].end < len(message.text):
                self._add_words_after_results(at)
        reminders = {found[0]: (at, found.span()) for at, found in self._reminders()}
        for at, span in sorted(reminders.values(), reverse=True)[:_MOST_REMINDERS]:
            self.selection.add([self.selection.quoter.line("loaded", at, span, "a reminder")], self.selection.room // 8)

    def add_plan(self) -> None:
        """The latest list that a call holds, and the latest that a reply proposed before work began."""
        step = next(filter(holds_plan, reversed(self._steps)), None)
        if step and step.message < self.cut.kept:
            self._add_plan_call(step)
        if (at := self._proposal()) is not None:
            lines = self.selection.quoter.whole("plan", at, "the reply that the user went on from")
            self.selection.add(lines, self.selection.room // 3)

    def _add_plan_call(self, step: Step) -> None:
        result, at = unpacked(step.result or ""), step.message
        text = f"{step.call.text} -> {result[slice(*start_of(result, 60))]}"
        if self.selection.quoter.allows(text):
            turn, start = self._history.turns[at], len(self._history.messages[at].text) + step.position
            line = Line("plan", text, "call", turn, at, start, reason="the latest plan", result=step.result_message)
            self.selection.add([line], self.selection.room // 2)

    def _proposal(self) -> int | None:
        """The latest reply with a list in it that a turn with steps followed."""
        history = self._history
        for turn in sorted({history.turns[step.message] for step in self._steps}, reverse=True):
            at = history.opening_of(turn) - 1
            if (
                at > 0
                and history.messages[at].role == "assistant"
                and len(_LIST_ITEM.findall(history.messages[at].text)) > 1
            ):
                return at
        return None

    def add_steps(self) -> None:
        selection, layers, tools = self.selection, self.policy.layers, self.policy.tools
        for step in reversed(self.folded):
            if step.result and is_report(step, tools):
                self._add_result(step, "a report that cannot be fetched again", selection.room // 4)
        in_view = [message.quotable for message in self._in_view[:-1]]
        visible = "\n".join([*in_view, *(line.text for line in selection.lines)])
        said = [m for m in self._history.messages[-_FOCUS_MESSAGES:] if m.role == "assistant"]
        focus = "\n".join(m.text + " ".join(call.arguments[:400] for call in m.calls) for m in said)
        room = min(int(layers.files * self.working_memory), selection.room * 3 // 5)
        files = file_lines(self._steps, self.cut.kept, selection.quoter, tools, room, visible, focus)
        names = min(int(layers.names * self.working_memory * self._maturity), selection.room // 4) * self._has_read_text
        spare = selection.room - sum(map(selection.quoter.cost, files)) - names
        room = min(max(int(layers.calls * self.working_memory), _LEAST_TRAIL_TOKENS * bool(layers.calls)), spare)
        untold = [step for step in self.folded if not holds_plan(step)]
        topic = {*terms(focus), *terms(query_text(self._history.messages[self.cut.carrier].text))}
        trail = Trail(untold, selection.quoter, tools, room, visible, topic).lines()
        selection.add_each(([line] for line in (*trail, *files)), selection.room, misses=len(trail) + len(files))
        self._add_names(names)

    @property
    def _maturity(self) -> float:
        """Early folds have little behind them, and have saved too little to pay for much."""
        return min(1, self._history.tokens(0, self.cut.kept) / (_MATURE_AFTER * self.working_memory))

    @property
    def _has_read_text(self) -> bool:
        """The ids in records are the trail's."""
        results = (self._history.messages[step.result_message].quotable for step in self.folded if step.result)
        return any(len(text) > WHOLE_CHARS and not is_record(text) for text in results)

    def _add_names(self, room: int) -> None:
        """Code names that may be used again, bare, since the rows around them may have changed."""
        history, selection, price = self._history, self.selection, self.policy.recall.price / 1000
        names = names_of(history, self.cut.kept)
        in_view = codes_in(self._in_view)
        shown = [*in_view, *(code for line in selection.lines for code in name_codes(line.text))]
        likely = likely_names(
            names, fitted().name_later, overlap_by_message(names, in_view), shown, price / _NAME_WORTH
        )
        chosen: dict[int, list[Mention]] = {}
        for chance, mention in sorted(likely, key=lambda each: -each[0]):
            text = history.messages[mention.message].quotable[mention.start : mention.end]
            cost = selection.quoter.count(text) + 1 + 6 * (mention.message not in chosen)
            is_code = text.isidentifier() and not is_record(history.messages[mention.message].quotable)
            if is_code and cost <= room and chance * _NAME_WORTH >= price * cost and selection.quoter.allows(text):
                room -= cost
                chosen.setdefault(mention.message, []).append(mention)
        for at, mentions in chosen.items():
            whole, mentions = history.messages[at].quotable, sorted(mentions)
            first, text = mentions[0], GAP.join(whole[each.start : each.end] for each in mentions)
            line = selection.quoter.line("names", at, (first.start, first.end), "names that may be used again")
            selection.add([replace(line, text=text, is_excerpt=False, sender="", subject="names only")], selection.room)

    def _reminders(self) -> Iterator[tuple[int, re.Match[str]]]:
        for at, message in enumerate(self._history.messages[: self.cut.kept]):
            if message.is_result and "</" in message.text[-2000:]:
                yield from (
                    (at, found) for found in _REMINDER.finditer(message.quotable, max(0, len(message.quotable) - 2000))
                )

    def _add_words_after_results(self, at: int) -> None:
        message, quoter = self._history.messages[at], self.selection.quoter
        words = message.text[message.results[-1].end :].lstrip()
        if words and not is_only_instructions(words) and quoter.allows(words):
            line = quoter.line(
                "typed", at, (len(message.quotable) - len(words), len(message.quotable)), "typed by the user"
            )
            self.selection.add([replace(line, speaker="user")], self.selection.room // 3)

    def _add_result(self, step: Step, reason: str, limit: int) -> None:
        """Whole, or else its start."""
        quoter, at = self.selection.quoter, step.result_message
        if not self._history.messages[at].is_result:  # its text is the user's words that came after the result
            return
        whole, own = self._history.messages[at].quotable, unpacked(step.result or "")
        start = max(0, whole.find(own))
        subject = effect_of(step, self._history, self.policy.tools).read or step.call.name
        for chars in (len(own), min(len(own), 2 * limit), min(len(own), limit // 2)):
            line = replace(quoter.line("loaded", at, (start, start + chars), reason), subject=subject)
            if chars and quoter.allows_line(line) and self.selection.add([line], limit) is not None:
                return
