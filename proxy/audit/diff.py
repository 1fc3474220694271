"""The difference between two prompts, part by part."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from ctxfold.policies.explain.provenance import Part


class Stretch(NamedTuple):
    change: Literal["same", "removed", "added"]
    parts: Sequence[Part]


def differences(before: Sequence[Part], after: Sequence[Part]) -> Iterator[Stretch]:
    old, new = ([part for part in parts if part.layer != "frame"] for parts in (before, after))
    keys = [[(part.layer, part.message, part.text, part.remark) for part in parts] for parts in (old, new)]
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, keys[0], keys[1], False).get_opcodes():
        if old_start < old_end:
            yield Stretch("same" if tag == "equal" else "removed", old[old_start:old_end])
        if new_start < new_end and tag != "equal":
            yield Stretch("added", new[new_start:new_end])


def held_only_by(ours: Sequence[Part], theirs: Sequence[Part]) -> list[Part]:
    """The messages and lines, of any layer, whose words the other prompt has from the same source in no form."""
    held = defaultdict(list)
    for part in theirs:
        held[part.message, part.source].append(part)

    def is_held(part: Part) -> bool:
        alike = held.get((part.message, part.source), ())
        return any(
            part.text in other.text or (part.block and not other.block and part.message is not None) for other in alike
        )

    return [part for part in ours if part.layer != "frame" and not is_held(part)]
