"""Turning spans of messages into lines, each with what it must not be read without."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from ctxfold.policies.agents.outcomes import telling_spans
from ctxfold.policies.caching import lazy
from ctxfold.policies.conversation.commands import command_in
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.instructions import without_instructions
from ctxfold.policies.conversation.message import Message
from ctxfold.policies.conversation.passages import is_short
from ctxfold.policies.conversation.speakers import sender_of
from ctxfold.policies.extraction.items import Item
from ctxfold.policies.extraction.ledger import Ledger
from ctxfold.policies.extraction.lifecycle import entry_at
from ctxfold.policies.state.extras import Discard
from ctxfold.policies.state.lines import Layer, Line
from ctxfold.policies.state.state import TimelineEntry
from ctxfold.policies.text.lexicon import has_cue
from ctxfold.policies.text.matching import holds
from ctxfold.policies.text.split import LONGEST_SENTENCE, Span, around, chunks, sentences
from ctxfold.policies.text.tokens import counter

_DISTINCTIVE_CHARS = 6
_REPLY_CHARS = 80
_REFUSAL_CHARS = 400
_BRIEF_TOKENS = 40
_MOST_LINKED, _MOST_GUESSED = 12, 6


class _Context(NamedTuple):
    """What a line must not be read without."""

    message: int
    span: Span
    reason: str


def day(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).date().isoformat()


def is_discarded(text: str, discards: Iterable[Discard]) -> bool:
    return any(d.text in text or any(holds(text, value) for value in d.values) for d in discards)


def start_of(text: str, chars: int) -> Span:
    """The first sentences that fit `chars`; or the first one, cut at three times that."""
    spans = list(sentences(text, 0, min(len(text), 3 * chars)))
    if not spans:
        return 0, 0
    ends = [end for _, end in spans if end <= chars]
    return (spans[0][0], ends[-1]) if ends else next(chunks(text, 3 * chars - 1, *spans[0]))


def start_of_reply(text: str) -> Span:
    start, end = start_of(text, _REPLY_CHARS)
    return start, max(end, _end_of_refusal(text))


def is_acknowledgement(message: Message) -> bool:
    return message.role == "assistant" and len(message.text) < _REPLY_CHARS and has_cue("acknowledgement", message.text)


def _end_of_refusal(text: str) -> int:
    if not has_cue("refusal", text[:_REFUSAL_CHARS]):
        return 0
    opening = sentences(text, 0, min(len(text), 2 * _REFUSAL_CHARS))
    return next((end for start, end in opening if has_cue("refusal", text[start:end])), 0)


@dataclass
class Quoter:
    history: History
    ledger: Ledger
    timeline: Sequence[TimelineEntry] = ()
    now: float = 0
    discards: Sequence[Discard] = ()

    def count(self, text: str) -> int:
        return counter(self.history.encoding)(text)

    def cost(self, line: Line) -> int:
        """Only a user's line usually needs its turn's number."""
        label, caption = 7 if line.speaker == "user" else 4, line.caption
        return label + self.count(line.text) + (1 + self.count(caption) if caption else 0)

    def allows(self, text: str) -> bool:
        return not self.discards or not is_discarded(text, self.discards)

    def allows_line(self, line: Line) -> bool:
        """Part of a discarded sentence is discarded too."""
        if not self.discards or not line.text:
            return True
        text = self.history.messages[line.message].quotable
        start, end = around(text, line.start, line.end - 1, LONGEST_SENTENCE)
        return self.allows(text[min(start, line.start) : max(end, line.end)])

    def line(self, layer: Layer, at: int, span: Span, reason: str, score: int = 0) -> Line:
        """The span alone."""
        message, (start, end) = self.history.messages[at], span
        whole, sender = message.quotable, sender_of(message, start)
        text = whole[start:end]
        is_named = message.name or (
            sender not in text[: len(sender) + 1] and {sender, sender_of(message)} <= self._people
        )
        return Line(
            layer,
            text,
            message.speaker,
            self.history.turns[at],
            at,
            start,
            score=score,
            reason=reason,
            is_excerpt=len(text.strip()) < len(whole.strip()),
            sender=sender[:40] if is_named else "",
            date=self._date(at),
            attachments=message.attachments,
        )

    def quotation(self, layer: Layer, at: int, span: Span, reason: str, score: int = 0) -> list[Line]:
        """The span, or all of a short message, after the lines that it needs: none of them needs a later one."""
        lines = self._widened(layer, at, span, reason, score)
        seen = {(line.message, line.start, line.end) for line in lines}
        for line in lines:  # which grows
            # Far down a chain of guesses, only the likelier links are followed.
            is_far = line.message != at and len(lines) > _MOST_GUESSED
            linked = self.overriding(line.message, line.text, only_likely=is_far) if len(lines) < _MOST_LINKED else []
            why = f"may override turn {line.turn}"
            needed = [new for item in linked for new in self._widened(layer, item.message, item.span, why)]
            context = (self.line(layer, *place) for place in self._context_of(line))
            for new in [*needed, *(new for new in context if self.allows_line(new))]:
                if (new.message, new.start, new.end) not in seen:
                    seen.add((new.message, new.start, new.end))
                    lines.append(new)
            # What it was corrected to has been discarded, so it must not come back as if it still held.
            if not all(self.allows(item.said.text) for item in linked):
                return []
        return sorted(lines, key=lambda line: (-line.message, -line.start))

    def whole(self, layer: Layer, at: int, reason: str) -> list[Line]:
        return self.quotation(layer, at, self._whole_span(at), reason)

    def overriding(self, at: int, text: str, *, only_likely: bool = False) -> list[Item]:
        """The later items without which `text`, from message `at`, might mislead."""
        items, found = self.ledger.items, set()
        for change in self.ledger.changes_near(at, text):
            old, new = items[change.old], items[change.new]
            # "2" or "red" may have meant something else before; a long value cannot have.
            in_reach = (at >= old.message or len(change.value) >= _DISTINCTIVE_CHARS) and at < new.message
            if only_likely and change.kind == "amended":
                continue
            if in_reach and (holds(text, change.value) if change.value else at <= old.message + 1):
                found.update(self.ledger.onward(change))
        return [items[number] for number in sorted(found)]

    def _whole_span(self, at: int) -> Span:
        message = self.history.messages[at]
        text = message.quotable
        typed = without_instructions(message) if message.role == "user" else (0, len(text))
        return next(chunks(text, len(text), *typed), (0, 0))

    def _widened(self, layer: Layer, at: int, span: Span, reason: str, score: int = 0) -> list[Line]:
        """Of a span with something discarded in it, the other sentences."""
        message = self.history.messages[at]
        line = self.line(layer, at, self._whole_span(at) if is_short(message) else span, reason, score)
        if self.allows_line(line):
            return [line] if line.text or line.attachments else []
        parts = (
            self.line(layer, at, part, reason, score) for part in sentences(message.quotable, line.start, line.end)
        )
        return [part for part in parts if self.allows_line(part)]

    def _context_of(self, line: Line) -> list[_Context]:
        if self.history.messages[line.message].is_result:
            return self._statuses_of(line)
        if line.speaker == "assistant":
            return self._question_of(line)
        return self._reply_to(line) if line.speaker == "user" else []

    def _statuses_of(self, line: Line) -> list[_Context]:
        """An id from a result travels with its status."""
        text = self.history.messages[line.message].quotable
        spans = telling_spans(text, is_read=True) if line.is_excerpt else []
        return [_Context(line.message, span, "says how the call went") for span in spans]

    def _question_of(self, line: Line) -> list[_Context]:
        """On its own, "The number is 555-0142" would seem to answer whatever line stands above it."""
        messages, at = self.history.messages, line.message
        if line.is_excerpt or not at or not messages[at - 1].opens_turn:
            return []
        is_brief = max(messages[at].tokens, messages[at - 1].tokens) <= _BRIEF_TOKENS
        return [_Context(at - 1, self._whole_span(at - 1), "what the reply answers")] if is_brief else []

    def _reply_to(self, line: Line) -> list[_Context]:
        """A demand travels with the start of its reply, which may have refused it."""
        if (at := line.message + 1) == len(self.history):
            return []
        reply = self.history.messages[at]
        is_speech = reply.role == "assistant" and reply.text.strip() and not (reply.calls or command_in(reply))
        if not is_speech or is_acknowledgement(reply):
            return []
        may_demand = not (line.is_excerpt or "?" in line.text or "？" in line.text) or has_cue("standing", line.text)
        is_needed = may_demand or _end_of_refusal(reply.text)
        return [_Context(at, start_of_reply(reply.text), f"the reply at turn {line.turn}")] if is_needed else []

    @lazy
    def _people(self) -> set[str]:
        """Prefixes that recur, where there are several. One alone is a label, such as "THOUGHT"."""
        recurring = {
            name for name, count in Counter(map(sender_of, self.history.messages)).items() if name and count > 1
        }
        return recurring if len(recurring) > 1 else set()

    def _date(self, at: int) -> str:
        """Dates appear once a conversation spans days."""
        entry = entry_at(self.timeline, at)
        return day(entry.at) if entry and self.timeline[0].at // 86400 != self.now // 86400 else ""


def joined(lines: Sequence[Line], history: History) -> list[Line]:
    """Neighbouring and overlapping spans of one message as one line. `lines` are in the order of the prompt."""
    result: list[Line] = []
    for line in lines:
        last = result[-1] if result else None
        if (
            last
            and last.is_span
            and line.is_span
            and (last.message, last.sender, last.source, line.source) == (line.message, line.sender, "", "")
        ):
            text = history.messages[line.message].quotable
            if not text[last.end : line.start].strip():
                both = text[last.start : max(last.end, line.end)]
                is_excerpt = len(both) < len(text.strip())
                result[-1] = replace(last, text=both, score=max(last.score, line.score), is_excerpt=is_excerpt)
                continue
        result.append(line)
    return result
