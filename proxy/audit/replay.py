"""Planning one logged request again: under its own policy, or under another."""

import hashlib
from typing import Literal, NamedTuple

from msgspec.structs import replace

from ctxfold.policies import ENGINE_VERSION
from ctxfold.policies.planning.fold import MessageTooLong
from ctxfold.policies.planning.offline import Planned
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Extras
from ctxfold.policies.state.state import State
from ctxfold.policies.upgrades import upgraded_lines
from ctxfold.proxy.audit.logged import Reader, embedder_for, was_planned
from ctxfold.storage.records import Record

ReplayOutcome = Literal["same", "different", "older", "erased", "unplanned"]


class Verdict(NamedTuple):
    outcome: ReplayOutcome
    cause: str = ""
    replayed: Planned | None = None


def check(record: Record, reader: Reader) -> Verdict:
    """Whether the logged arguments give the logged bytes. Another engine's state means nothing to this one."""
    if record.manifest.erased:
        return Verdict("erased", "it quoted something that has since been erased")
    if not was_planned(record):
        return Verdict("unplanned", record.manifest.reason)
    if (engine := record.manifest.engine) != ENGINE_VERSION:
        versions = f"engine version {engine} made it, and this is {ENGINE_VERSION}"
        return Verdict("older" if record.is_from_older_engine else "different", versions)
    if (embedder := record.extras.embedder) and embedder != embedder_for(reader.policy(record)):
        return Verdict("different", f"its embedding model, {embedder}, is not on this machine")
    try:
        again = Planned.of(reader.arguments(record), record.previous, record.extras)
    except MessageTooLong as error:
        return Verdict("different", f"it is now refused: {error}")
    if hashlib.sha256(again.body).digest() == record.manifest.planned_sha256:
        return Verdict("same", replayed=again)
    return Verdict("different", "the same arguments now give other bytes", again)


def what_if(record: Record, policy: Policy, reader: Reader | None = None) -> Planned:
    """What the proxy would have sent, had it switched to `policy` at this request. Raises `MessageTooLong`."""
    reader = reader or Reader()
    arguments, extras = reader.arguments(record, policy), extras_under(record, policy)
    if (
        policy == reader.policy(record)
        and extras.embedder == record.extras.embedder
        and not record.is_from_older_engine
    ):
        return Planned.of(arguments, record.previous, extras)
    # Folds and notes belong to the logged policy, but the profile lines in them were given from outside.
    lines = [line for block in record.previous.blocks for line in block.lines if line.layer == "profile"]
    kept = tuple(line for line in lines if line.source not in extras.lapsed and policy.profile.enabled)
    earlier = upgraded_lines(kept, record.manifest.engine)
    extras = replace(extras, profile=tuple(dict.fromkeys([*earlier, *extras.profile])))
    return Planned.of(arguments, State(timeline=record.previous.timeline), extras)


def extras_under(record: Record, policy: Policy) -> Extras:
    extras, engine = record.extras, record.manifest.engine
    extras = replace(
        extras,
        embedder=embedder_for(policy),
        restored=upgraded_lines(extras.restored, engine),
        profile=upgraded_lines(extras.profile, engine),
        summaries=tuple(replace(each, facts=upgraded_lines(each.facts, engine)) for each in extras.summaries),
    )
    return extras if policy.profile.enabled else replace(extras, profile=(), lapsed=())


def at_logged_budget(policy: Policy, logged: Policy) -> Policy:
    """`serve --budget` applies to every policy, so a fair comparison keeps it. A policy's own `tokens` stands."""
    return policy if policy.budget.tokens else policy.with_budget(logged.budget.tokens)
