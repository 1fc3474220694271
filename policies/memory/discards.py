"""Taking a statement back, together with the sentences that repeat it."""

from collections.abc import Iterable

from msgspec.structs import replace

from ctxfold.policies.conversation.message import Message
from ctxfold.policies.extraction.items import Item
from ctxfold.policies.extraction.statements import EXACT_KINDS
from ctxfold.policies.memory.quoting import is_discarded
from ctxfold.policies.state.extras import Discard, Extras
from ctxfold.policies.text.matching import holds
from ctxfold.policies.text.split import sentences
from ctxfold.policies.text.terms import terms


def discard_of(item: Item, replacement: str = "") -> Discard:
    """The item with the values that identify it, except those that `replacement` keeps."""
    said = item.said
    distinctive = [value for value in said.values if value.kind in EXACT_KINDS or len(value.text) > 3]
    values = (value.text for value in (*said.fields, *distinctive) if not holds(replacement, value.text))
    return Discard(item.id, said.text, tuple(dict.fromkeys(values)))


def repetitions(discard: Discard, role: str, text: str) -> list[str]:
    """The sentences of a message that state `discard`. A reply rewords it, so there half of its words are enough."""
    words = set(terms(discard.text)) if role == "assistant" else set()

    def repeats(sentence: str) -> bool:
        return is_discarded(sentence, [discard]) or 2 * len(words.intersection(terms(sentence))) >= len(words) > 0

    if not repeats(text):
        return []
    return [text[start:end] for start, end in sentences(text) if repeats(text[start:end])]


def widened(discard: Discard, repeated: Iterable[str]) -> Discard:
    """`discard`, made to match the `repeated` sentences too."""
    reworded = (sentence for sentence in repeated if not is_discarded(sentence, [discard]))
    return replace(discard, values=tuple(dict.fromkeys([*discard.values, *reworded])))


def widened_in(discard: Discard, messages: Iterable[Message]) -> Discard:
    return widened(discard, (sentence for m in messages for sentence in repetitions(discard, m.role, m.text)))


def discarding(extras: Extras, discards: Iterable[Discard]) -> Extras:
    """`extras` with more discards, which a restored snapshot may not bring back."""
    together = tuple(dict.fromkeys([*extras.discards, *discards]))
    restored = tuple(line for line in extras.restored if not is_discarded(line.text, together))
    return replace(extras, discards=together, restored=restored)
