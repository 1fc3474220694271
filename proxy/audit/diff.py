"""The difference between two prompts, part by part."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from ctxfold.policies.explain.explanation import Part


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
