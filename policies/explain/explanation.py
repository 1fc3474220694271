"""What a prompt holds and why, and what became of everything else. A function of a plan's arguments and its state."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ctxfold.policies.conversation.history import History
from ctxfold.policies.explain.conflicts import conflicts
from ctxfold.policies.explain.fates import Sources, clipped_to, fates, why_kept
from ctxfold.policies.explain.provenance import Explanation, Fact, Part, Snapshot, Transition
from ctxfold.policies.extraction.items import Item
from ctxfold.policies.extraction.ledger import ledger_of
from ctxfold.policies.extraction.lifecycle import Scorer, entry_at
from ctxfold.policies.formats.request import Request
from ctxfold.policies.memory.quoting import is_discarded
from ctxfold.policies.memory.snapshots import scene_snapshots
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Extras
from ctxfold.policies.state.lines import Line
from ctxfold.policies.state.render import stands_behind
from ctxfold.policies.state.state import Block, State
from ctxfold.policies.text.json import dump
from ctxfold.policies.text.split import query_text
from ctxfold.policies.text.terms import terms
from ctxfold.policies.text.tokens import counter

if TYPE_CHECKING:  # explaining a logged request should not wait for the planner to load
    from ctxfold.policies.planning.offline import Planned


def explain(request: Request, history: History, state: State, policy: Policy, extras: Extras) -> Explanation:
    """`state` is the one that the plan ended in."""
    ledger_of(history, max(0, len(history) - 1), policy, state.timeline)  # on the way, and a what-if will need it
    ledger = ledger_of(history, len(history), policy, state.timeline)
    asking = history.messages[history.opening_of(history.turn)].text if history.turn else ""
    scorer = Scorer(ledger, policy, history.turn, set(terms(query_text(asking))), state.timeline, extras.now)
    sources = Sources(history, state, set(state.positions(history)))
    facts = [_fact(item, scorer, sources, extras) for item in ledger.items]
    snapshots = [
        Snapshot(
            taken.number,
            taken.name,
            taken.first_turn,
            taken.last_turn,
            [line.text for line in taken.lines],
            [line_part(line) for line in taken.lines],
        )
        for taken in scene_snapshots(history, ledger)
    ]
    left_out = [fact for fact in facts if fact.pinned and fact.state != "discarded" and not fact.place]
    return Explanation(
        list(prompt_parts(request, history, state)),
        list(fates(history, sources, facts, policy)),
        facts,
        snapshots,
        left_out if state.fold and state.fold.unpinned else [],
        conflicts(ledger, state, extras),
    )


def prompt_parts(request: Request, history: History, state: State) -> Iterator[Part]:
    """In the order of the prompt."""
    instructions, fold = request.instructions(history.encoding), state.fold
    schemas = request.schemas
    around = request.fixed_tokens(history.encoding) - sum(message.tokens for message in instructions)
    reason = "schemas and the start of the reply" if schemas else "the start of the reply"
    yield Part(
        None, "tools" if schemas else "frame", around, reason, "\n".join(dump(schema).decode() for schema in schemas)
    )
    for position, message in enumerate(instructions, len(request.system) - len(instructions)):
        yield Part(
            position if position >= 0 else None,
            "instructions",
            message.tokens,
            "never changed",
            message.text,
            message.role,
        )
    blocks = defaultdict(list)
    for block in state.blocks:
        blocks[block.message].append(block)
    for position, at in enumerate(state.positions(history), len(request.system)):
        parts = [part for block in blocks.get(at, ()) for part in _block_parts(block, position, history)]
        behind = [part for part in parts if part.is_behind]
        yield from (part for part in parts if not part.is_behind)
        message = history.messages[at]
        if chars := clipped_to(fold, at):
            message = history.clipped(at, chars)
        layer, reason = "newest" if at == len(history) - 1 else "recent", why_kept(history, fold, at)
        yield Part(position, layer, message.tokens, reason, message.readable, message.role, "", history.turns[at], at)
        yield from behind


def line_part(line: Line) -> Part:
    known: dict[str, Any] = {
        "score": line.score or None,
        "turn": line.turn or None,
        "message": line.message if line.message >= 0 else None,
    }
    shared = {name: value for name, value in line.as_document().items() if name in Part.__struct_fields__}
    return Part(**shared | known, position=None, tokens=0)


def _block_parts(block: Block, position: int, history: History) -> Iterator[Part]:
    tokens = [counter(history.encoding)(line.text) for line in block.lines]
    if block.lines:
        is_behind = block.is_in_order and stands_behind(block.lines[0], block.message)
        frame = block.tokens - sum(tokens)
        yield Part(position, "frame", frame, "tags, headings and labels", block=block.kind, is_behind=is_behind)
    for line, count in zip(block.lines, tokens, strict=True):
        is_behind = block.is_in_order and stands_behind(line, block.message)
        yield replace(line_part(line), position=position, tokens=count, block=block.kind, is_behind=is_behind)


def _fact(item: Item, scorer: Scorer, sources: Sources, extras: Extras) -> Fact:
    steps = [Transition(*step) for step in scorer.dated_steps(item)]
    changes = (change for change in scorer.ledger.changed.get(item.number, ()) if change.kind != "amended")
    newer = next((scorer.ledger.items[change.new] for change in changes), None)
    if newer and steps[-1].state != "discarded":
        steps = [
            *(step for step in steps if step.turn <= newer.turn),
            Transition(newer.turn, "seems changed", "outdated"),
        ]
    if is_discarded(item.said.text, extras.discards):
        steps.append(Transition(scorer.turn, "discarded by the application", "discarded"))
    said, segments, entry = item.said, scorer.ledger.segments, entry_at(scorer.timeline, item.message)
    return Fact(
        id=item.id,
        text=said.text,
        kind=said.kind,
        speaker=item.speaker,
        turn=item.turn,
        message=item.message,
        start=said.start,
        scene=item.scene,
        scene_name=segments[item.scene].name if segments else "",
        stage=entry.stage if entry else "",
        score=scorer.score(item),
        pinned=item.pinned,
        state=steps[-1].state,
        history=steps,
        place=sources.place(item),
        changed_by=newer.message if newer else None,
    )


def explain_plan(planned: "Planned") -> Explanation:
    request, history, policy = planned.arguments
    return explain(request, history, planned.plan.state, policy, planned.extras)


def parts_of(planned: "Planned") -> list[Part]:
    return list(prompt_parts(planned.arguments.request, planned.arguments.history, planned.plan.state))
