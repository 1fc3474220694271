"""The entries of the ledger."""

from typing import Literal, NamedTuple

from blake3 import blake3
from msgspec import Struct

from ctxfold.policies.extraction.statements import Statement
from ctxfold.policies.text.terms import terms


class Item(Struct, frozen=True, gc=False):
    """A statement in its place in the conversation."""

    number: int  # position in the ledger
    said: Statement
    speaker: str
    sender: str  # in a group, who said it
    message: int
    turn: int
    scene: int
    importance: int
    pinned: bool
    template: str  # its text without digits, if it has values

    @property
    def id(self) -> str:
        return statement_id(self.said.text)

    @property
    def span(self) -> tuple[int, int]:
        return self.said.start, self.said.start + len(self.said.text)


class Change(NamedTuple):
    """A later item may override an earlier one, which is therefore never shown without it.

    The kind is a guess, unless `is_sure`: a policy's own field has a new value, or its speaker rejects the old one.
    """

    kind: Literal["replaced", "amended", "withdrawn"]
    old: int
    new: int
    value: str = ""  # the part of the old item that is affected; empty for all of it
    replacement: str = ""
    is_sure: bool = False

    @property
    def value_terms(self) -> list[int]:
        return terms(self.value)


def statement_id(text: str) -> str:
    return blake3(text.encode()).hexdigest(8)
