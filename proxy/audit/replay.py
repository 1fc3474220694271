"""Planning one logged request again: under its own policy, or under another."""

import hashlib
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec.structs import replace

from policies import ENGINE_VERSION
from policies.explain import Explanation, Part, explain, prompt_parts
from policies.fold import MessageTooLong
from policies.plan import Plan, body_of, plan
from policies.policy import Policy
from policies.schema import SettingsError
from policies.state import Extras, State
from proxy.audit.logged import Arguments, Reader, was_planned
from storage.records import Record

Outcome = Literal["same", "different", "erased", "unplanned"]


@dataclass(frozen=True)
class Replayed:
    arguments: Arguments
    extras: Extras
    plan: Plan

    @property
    def body(self) -> bytes:
        return body_of(self.arguments.request, self.arguments.history, self.plan)

    def parts(self) -> list[Part]:
        return list(prompt_parts(self.arguments.request, self.arguments.history, self.plan.state))

    def explanation(self) -> Explanation:
        request, history, policy = self.arguments
        return explain(request, history, self.plan.state, policy, self.extras)


class Verdict(NamedTuple):
    outcome: Outcome
    cause: str = ""
    replayed: Replayed | None = None


def planned(arguments: Arguments, previous: State, extras: Extras) -> Replayed:
    request, history, policy = arguments
    return Replayed(arguments, extras, plan(request, history, previous, policy, extras))


def check(record: Record, reader: Reader) -> Verdict:
    """Whether the logged arguments give the logged bytes."""
    if record.manifest.erased:
        return Verdict("erased", "it quoted something that has since been erased")
    if not was_planned(record):
        return Verdict("unplanned", record.manifest.reason)
    try:
        again = planned(reader.arguments(record), record.previous, record.extras)
    except (MessageTooLong, SettingsError) as error:  # the second: another version's policy has other keys
        return Verdict("different", f"it is now refused: {error}")
    if hashlib.sha256(again.body).digest() == record.manifest.planned_sha256:
        return Verdict("same", replayed=again)
    logged = record.manifest.engine
    versions = f"; engine version {logged} made it, and this is {ENGINE_VERSION}" if logged != ENGINE_VERSION else ""
    return Verdict("different", f"the same arguments now give other bytes{versions}", again)


def what_if(record: Record, policy: Policy, reader: Reader | None = None) -> Replayed:
    """What the proxy would have sent, had it switched to `policy` at this request. Raises `MessageTooLong`."""
    reader = reader or Reader()
    arguments, extras = reader.arguments(record, policy), extras_under(record, policy)
    if policy == reader.policy(record):
        return planned(arguments, record.previous, extras)
    # Folds and notes belong to the logged policy, but the profile lines in them were given from outside.
    lines = [line for block in record.previous.blocks for line in block.lines if line.layer == "profile"]
    earlier = [line for line in lines if line.source not in extras.lapsed and policy.profile.enabled]
    extras = replace(extras, profile=tuple(dict.fromkeys([*earlier, *extras.profile])))
    return planned(arguments, State(marks=record.previous.marks), extras)


def extras_under(record: Record, policy: Policy) -> Extras:
    return record.extras if policy.profile.enabled else replace(record.extras, profile=(), lapsed=())


def at_logged_budget(policy: Policy, logged: Policy) -> Policy:
    """`serve --budget` applies to every policy, so a fair comparison keeps it. A policy's own `tokens` stands."""
    return policy if policy.budget.tokens else policy.with_budget(logged.budget.tokens)
