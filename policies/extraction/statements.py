"""What each sentence of one message is, taken alone."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import INSTRUCTION_ROLES, Message
from ctxfold.policies.conversation.speakers import own_span
from ctxfold.policies.settings.policy import Memory, Policy
from ctxfold.policies.text.lexicon import Scan, Value, capture, has_cue, plain, scan, without_cue
from ctxfold.policies.text.split import Span, chunks, sentences
from ctxfold.policies.text.terms import terms

Kind = Literal["goal", "fact", "rule", "temporary", "chatter"]

EXACT_KINDS = frozenset({"email", "url", "path", "phone", "address", "identifier"})
SHORT_REPLY_CHARS = 600

# In a longer message, only the two ends are read. The rest is left to recall.
_EDGE_CHARS = 8000
_MOST_SENTENCES = 200
_ASIDE_CHARS = 200
_QUOTED = re.compile(
    r'```.*?(?:```|\Z)|""".*?(?:"""|\Z)|^>[^\n]*|^---+\n.*?(?:\n---+$|\Z)'
    r"|^<([a-z][\w-]{0,40})>.*?(?:</\1>|\Z)|<([a-z][\w-]{0,40})>[^<]*</\2>"
    r'|"[^"]{40,}"|“[^“”]{20,}”|「[^「」]{20,}」',
    re.DOTALL | re.MULTILINE,
)
_MAY_QUOTE = re.compile(r'[`"<>“「]|---')
_DOCUMENT_START = re.compile(r"[:：]|^#{1,3} ", re.MULTILINE)
_LASTING_FIELDS = frozenset({"name", "city", "address", "phone", "email", "user_id", "invoice_title", "stack"})


class Statement(Struct, frozen=True, gc=False):
    start: int
    text: str
    kind: Kind
    importance: int
    pinned: bool
    lasting: bool  # about the user rather than the task: it holds in every scene, and in later conversations
    own: bool  # the user's own words, not something pasted or quoted
    cues: frozenset[str]
    values: tuple[Value, ...]
    fields: tuple[Value, ...]
    key: str
    terms: tuple[int, ...]
    deliberate: bool = False  # the whole point of its message


def statements(history: History, at: int, policy: Policy) -> tuple[Statement, ...]:
    message, span = history.messages[at], own_span(history, at)
    found: tuple[Statement, ...] | None = message.memo.get((policy.statement_settings, span))
    if found is None:
        found = message.memo[policy.statement_settings, span] = tuple(_read(message, span, policy.memory))
    return found


def _read(message: Message, span: Span, settings: Memory) -> Iterator[Statement]:
    text = message.text[span[0] : span[1]]
    if message.role == "user":
        said = [
            _user_statement(span[0] + low, text[low:high], own, settings)
            for start, end, own in _edges(text)
            for low, high in islice(sentences(text, start, end), _MOST_SENTENCES)
        ]
        only_tells = len(text) <= _ASIDE_CHARS and all(s.own and "question" not in s.cues for s in said)
        yield from map(_as_aside, said) if only_tells else said
    elif message.role in INSTRUCTION_ROLES:
        for low, high in chunks(text, 2000):
            yield _statement(low, text[low:high], Scan(frozenset(), (), (), ""), "rule", 100, pinned=True)
    elif message.role == "assistant" and len(text) <= SHORT_REPLY_CHARS and not message.calls:
        # A brief reply that holds a value is handing it over: a ticket number, a price, a time.
        for low, high in sentences(text) if re.search(r"\d|@", text) else ():
            scanned = scan(text[low:high])
            if scanned.values and "question" not in scanned.cues:
                exact = any(value.kind in EXACT_KINDS for value in scanned.values)
                yield _statement(low, text[low:high], scanned, "fact", 65 if exact else 35)


def _as_aside(said: Statement) -> Statement:
    """A short message that asks nothing was sent to be taken note of, whatever its wording."""
    if said.kind == "temporary" or said.pinned or not said.terms or "closing" in said.cues:
        return said
    takes_back = "withdrawal" in said.cues or ("correction" in said.cues and said.values)
    if "directive" in said.cues and "reported" not in said.cues and not takes_back and said.kind != "rule":
        return replace(said, kind="rule", importance=80 if "request" in said.cues else 86, lasting=True)
    if said.kind == "goal" or (len(said.terms) < 2 and not said.values):
        return said
    kind: Kind = "fact" if said.kind == "chatter" else said.kind
    return replace(said, kind=kind, importance=max(said.importance, 55) + 12, deliberate=True)


def _statement(start: int, text: str, scanned: Scan, kind: Kind, importance: int, *, pinned: bool = False) -> Statement:
    return Statement(start, text, kind, importance, pinned, False, False, *scanned, tuple(terms(text)))


def _user_statement(start: int, text: str, own: bool, settings: Memory) -> Statement:
    scanned = scan(text)
    if not own:
        exact = any(value.kind in EXACT_KINDS for value in scanned.values)
        quoted = Scan(frozenset(), scanned.values, (), "")
        return _statement(start, text, quoted, "fact" if exact else "chatter", 45 if exact else 0)
    cues, fields = scanned.cues, scanned.fields
    if settings.fields:
        fields += tuple(_policy_fields(text, settings))
    if any(re.search(pattern, plain(text), re.IGNORECASE) for pattern in settings.rule_patterns):
        cues |= {"rule"}
    if "withdrawal" in cues:
        # "Never mind" is no rule; "don't forget it" and "if it is late, forget it" withdraw nothing.
        rest = scan(without_cue("withdrawal", text)).cues
        cues -= {"withdrawal"} if cues & {"condition", "reminder"} else {"rule"} - rest
    if "question" in cues:  # "what is the cheapest?" is no wish
        fields = tuple(field for field in fields if field.kind != "tier" or "request" in cues)
    names = {field.kind for field in fields} | {value.kind for value in scanned.values if value.kind == "path"}
    pinned = any(settings.fields[n].pinned if n in settings.fields else n in settings.pinned_fields for n in names)
    kind, importance = _classify(cues, scanned.values, bool(fields or scanned.key))
    if pinned:
        importance = max(importance, 90)
    lasting = kind == "rule" or bool(names & _LASTING_FIELDS) or ("identity" in cues and "question" not in cues)
    pinned = (pinned or importance == 100) and kind != "temporary"
    lasting = lasting and kind != "temporary"
    found = scanned._replace(cues=cues, fields=fields)
    return Statement(start, text, kind, importance, pinned, lasting, True, *found, tuple(terms(text)))


def _classify(cues: frozenset[str], values: tuple[Value, ...], has_field: bool) -> tuple[Kind, int]:
    asks = "question" in cues
    stated = not asks and "reported" not in cues
    if "temporary" in cues:
        return "temporary", 70
    if "standing" in cues and (stated or "request" in cues):
        return "rule", 100
    if (stated and "rule" in cues) or (not asks and "health" in cues):
        return "rule", 100
    if stated and "reaction" not in cues and "withdrawal" not in cues and cues & {"preference", "liking"}:
        return "rule", 85 if "preference" in cues else 55
    kinds = {value.kind for value in values}
    if has_field or kinds & EXACT_KINDS:
        return "fact", 80
    if stated and (cues & {"withdrawal", "decision", "identity"} or (kinds and cues & {"limit", "correction"})):
        return "fact", 72
    if kinds - {"number"} and (stated or "request" in cues):
        return "fact", 62
    if (kinds and (not asks or kinds != {"number"} or "first_person" in cues)) or (stated and "negation" in cues):
        return "fact", 50
    if asks or "request" in cues:
        return "goal", 45
    return ("fact", 35) if cues & {"first_person", "correction"} else ("chatter", 20)


def _policy_fields(text: str, settings: Memory) -> Iterator[Value]:
    for name, field in sorted(settings.fields.items()):
        for pattern in field.patterns:
            if found := re.search(pattern, plain(text), re.IGNORECASE | re.ASCII):
                yield capture(name, found, text)


def _edges(text: str) -> Iterator[tuple[int, int, bool]]:
    if len(text) <= 2 * _EDGE_CHARS:
        yield from _own_and_quoted(text)
        return
    yield from _own_and_quoted(text[:_EDGE_CHARS])
    yield from _after_document(text, len(text) - _EDGE_CHARS)


def _own_and_quoted(text: str) -> Iterator[tuple[int, int, bool]]:
    """Spans of `text`, and whether each is the user speaking."""
    at = 0
    quotes = [found.span() for found in _QUOTED.finditer(text)] if _MAY_QUOTE.search(text) else []
    for start, end in [*quotes, (len(text), len(text))]:
        document = _document_start(text, at, start)
        if document is not None and text[document:start].strip():
            yield at, document, True
            yield from _after_document(text, document)
            return
        if text[start : start + 1] in ('"', "“", "「") and "\n" not in text[start:end] and document is None:
            continue  # a quotation within a sentence, such as a title
        yield at, start, True
        yield start, end, False
        at = end
    yield at, len(text), True


def _document_start(text: str, start: int, end: int) -> int | None:
    for found in islice(_DOCUMENT_START.finditer(text, start, end), 20):
        if found[0][0] == "#":
            return found.start()
        lead = text[max(start, found.start() - 100) : found.end()]
        long_or_set_apart = len(text) - found.end() > 200 or "\n" in text[found.end() : found.end() + 3]
        if has_cue("paste", lead) and (long_or_set_apart or has_cue("document", lead)):
            return found.end()
    return None


def _after_document(text: str, start: int) -> Iterator[tuple[int, int, bool]]:
    """A pasted document has no marked end, but a short last paragraph in the first person is the user again."""
    last = text.rfind("\n\n", start, len(text.rstrip()))
    speaks = last > start + 2 and len(text) - last < 300 and has_cue("first_person", text[last:])
    yield start, last if speaks else len(text), False
    if speaks:
        yield last, len(text), True
