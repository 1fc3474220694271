"""Making a fold: where to cut, and what the memory holds."""

from itertools import islice

from msgspec.structs import replace

from ctxfold.policies.conversation.cuts import Cut, cuts
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.pins import last_compaction, step_around
from ctxfold.policies.extraction.lifecycle import Scorer
from ctxfold.policies.memory.compose import MemoryBuilder
from ctxfold.policies.memory.quoting import is_discarded
from ctxfold.policies.memory.selection import Selection
from ctxfold.policies.planning.budget import CACHE_MINIMUM
from ctxfold.policies.planning.draft import FRAME_TOKENS, Draft
from ctxfold.policies.state.lines import Line
from ctxfold.policies.state.state import REMEMBERED_FOLDS, Fold, State
from ctxfold.policies.text.split import query_text
from ctxfold.policies.text.terms import terms
from ctxfold.policies.text.tokens import counter


class MessageTooLong(Exception):
    def __init__(self, tokens: int, window: int) -> None:
        super().__init__(
            f"This model's maximum context length is {window} tokens. However, the instructions, tools and newest "
            f"user message alone come to about {tokens} tokens, and ctxfold does not shorten them."
        )


def make_fold(
    draft: Draft, previous: State, reason: str, *, earliest: int = 0, keep: Cut | None = None, seen: int
) -> Fold:
    """Fold at least the messages before `earliest`. The memory knows the first `seen` messages."""
    history, limits = draft.history, draft.limits
    given = [*filter(None, [draft.business]), *draft.extras.facts]
    count = counter(history.encoding)
    reserved = sum(count(line.text) + 20 for line in given) + FRAME_TOKENS
    earliest = max(earliest, _after_discards(draft))
    cut = keep if keep and keep.carrier >= earliest else _choose_cut(draft, earliest, reserved)
    cut = _with_task_cached(draft, cut, earliest) or cut._replace(
        opening_kept=_opening_kept(draft, cut, earliest, seen)
    )
    cut = _after_compaction(history, cut)
    clips = _clips(draft, cut, reserved if given else 0)
    room = draft.allowed - limits.fixed - cut.tokens(history) + sum(clip[2] for clip in clips)
    lines, unpinned = given, 0
    if "summarise" in draft.policy.strategies and room > reserved:
        recent = history.tokens(cut.kept, draft.deepest.kept)
        # A task that stays whole leaves less to share out.
        task = cut.tokens(history) - history.tokens(cut.kept)
        free = max(limits.working_memory - task, limits.working_memory // 2)
        depth = int(draft.policy.fold.depth * free)
        quoter = draft.quoter(seen)
        asked = set(terms(query_text(history.messages[draft.deepest.carrier].text)))
        scorer = Scorer(quoter.ledger, draft.policy, history.turn, asked, draft.timeline, draft.extras.now)
        selection = Selection(quoter, (room - reserved) * 4 // 5, cut.keeps)
        builder = MemoryBuilder(selection, scorer, cut, free)
        if quoter.ledger.segments:
            builder.compose(max(depth - recent, depth // 2), _carried_profile(draft, previous), draft.extras.summaries)
        lines, unpinned = given + selection.lines, builder.unpinned
    through = history.turns[cut.kept] - 1 if cut.carrier == cut.kept else 0
    memory = draft.block("memory", lines, room, cut.carrier, through)
    last = previous.fold
    earlier = (*last.earlier[-REMEMBERED_FOLDS:], (last.kept, last.seen)) if last else ()
    ids = discard_ids(draft)
    return Fold(memory, cut.kept, seen, reason, ids, clips, unpinned, cut.opening_kept, cut.pinned, earlier)


def discard_ids(draft: Draft) -> str:
    return " ".join(discard.id for discard in draft.extras.discards)


def _choose_cut(draft: Draft, earliest: int, reserved: int) -> Cut:
    """The previous exchange stays unless it is huge, and earlier turns as far as they fit their share."""
    history, policy, limits = draft.history, draft.policy, draft.limits
    whole = draft.deepest.tokens(history)
    free = draft.allowed - limits.fixed - whole
    # In a tool loop the ledgers of calls and files say more for their tokens than whole results do.
    previous_room = min(max(free * (0.27 if draft.in_tool_loop else 0.5), _quarter(draft)), free - reserved)
    share = min(policy.layers.recent, policy.fold.depth) * limits.working_memory
    if draft.in_tool_loop and "summarise" in policy.strategies:
        share /= 5
    chosen, has_previous = draft.deepest, False
    for cut in islice(cuts(history), 1, None):
        tokens, turns = cut.tokens(history) - whole, history.turn - history.turns[cut.kept]
        is_previous = not has_previous and tokens <= previous_room
        is_recent = tokens <= min(share, (free - reserved) / 2) and turns <= policy.fold.recent_turns
        if cut.kept < earliest or cut.carrier < earliest <= draft.deepest.carrier or not (is_previous or is_recent):
            break
        chosen = cut
        has_previous |= cut.carrier == cut.kept or draft.in_tool_loop
    # Output that came as a user's message can stay without its command, where that is too large.
    output = chosen.kept - 1
    if chosen == draft.deepest and max(earliest, chosen.carrier) < output and history.messages[output].as_sent:
        can_quote_task = history.messages[chosen.carrier].tokens <= (free - reserved) / 2
        if can_quote_task and history.messages[output].tokens <= _quarter(draft):
            return Cut.at(history, output, output)
    return chosen


def _quarter(draft: Draft) -> float:
    """A previous exchange of up to a quarter of what the instructions and the newest step leave always stays."""
    return 0.27 * (draft.allowed - draft.limits.fixed - draft.history.tokens(draft.deepest.kept))


def _opening_kept(draft: Draft, cut: Cut, earliest: int, seen: int) -> int:
    """Caches that match whole earlier requests keep long instructions only while the first request stays a prefix.

    So a short opening exchange stays in front of the memory, unless it has become misleading.
    """
    history, limits, opening = draft.history, draft.limits, draft.history.messages[:3]
    if earliest or cut.carrier < 2 or draft.policy.scenes.archive or opening[1].calls:
        return 0
    tokens, free = history.tokens(0, 2), draft.allowed - limits.fixed - cut.tokens(history)
    is_worth_it = limits.fixed + opening[0].tokens >= CACHE_MINIMUM and tokens <= min(limits.fixed, free) / 6
    if not is_worth_it or [message.role for message in opening] != ["user", "assistant", "user"] or cut.pinned:
        return 0
    return 0 if draft.quoter(seen).overriding(0, opening[0].text) else 2


def _with_task_cached(draft: Draft, cut: Cut, earliest: int) -> Cut | None:
    """Where output comes as a user's message, the memory can stand in front of one, and a long task stays as it was."""
    history, messages = draft.history, draft.history.messages
    if earliest or cut.kept < 3 or not messages[2].as_sent or draft.limits.fixed + messages[0].tokens < CACHE_MINIMUM:
        return None
    output = cut.kept + 1
    if cut.carrier == 0 and not (output < len(messages) - 1 and messages[output].as_sent):
        return None
    cached = (cut if cut.carrier else Cut.at(history, output, output))._replace(opening_kept=2)
    leaves_room = cached.tokens(history) <= max(cut.tokens(history), (draft.allowed - draft.limits.fixed) * 7 // 8)
    return cached if leaves_room and messages[1].tokens <= messages[0].tokens / 3 else None


def _after_compaction(history: History, cut: Cut) -> Cut:
    """An upstream may read nothing that stands before its own summary, so the memory moves to the results after it."""
    summary = last_compaction(history, cut.kept)
    last = -1 if summary is None else step_around(history, summary)[-1]
    return cut._replace(carrier=last) if cut.carrier < last < cut.kept and history.messages[last].is_result else cut


def _after_discards(draft: Draft) -> int:
    """The client's own copy of a discarded statement leaves the prompt too."""
    if not draft.extras.discards:
        return 0
    messages = draft.history.messages[: draft.deepest.carrier]
    return max((at + 1 for at, m in enumerate(messages) if is_discarded(m.text, draft.extras.discards)), default=0)


def _carried_profile(draft: Draft, previous: State) -> list[Line]:
    lines = [line for block in previous.blocks for line in block.lines if line.layer == "profile" and line.state]
    return [replace(line, reason="carried over") for line in lines if line.source not in draft.extras.lapsed]


def _clips(draft: Draft, cut: Cut, reserved: int) -> tuple[tuple[int, int, int], ...]:
    """Only what would not fit the model's window is ever clipped."""
    history, limits = draft.history, draft.limits
    size = limits.fixed + cut.tokens(history) + reserved
    if limits.hard is None or size <= limits.hard:
        return ()
    targets = [at for at in range(cut.kept, len(history)) if history.messages[at].is_result]
    if draft.policy.budget.oversize_user_message == "clip":
        targets.append(cut.carrier)
    rest = size - sum(history.messages[at].tokens for at in targets)
    if limits.window and rest > limits.window:
        raise MessageTooLong(round(rest * draft.extras.calibration), draft.extras.window or 0)
    room, clips = max(0, limits.hard - rest) * 3 // 4, []
    targets.sort(key=lambda at: history.messages[at].tokens)
    for done, at in enumerate(targets):
        message, share = history.messages[at], max(50, room // (len(targets) - done))
        tokens, chars = message.tokens, len(message.text)
        while tokens > share and chars > 20:
            chars = max(20, int(chars * share / tokens * 0.95))
            tokens = history.clipped(at, chars).tokens
        if tokens < message.tokens:
            clips.append((at, chars, message.tokens - tokens))
        room -= tokens
    return tuple(clips)
