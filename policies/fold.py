"""Making a fold: where to cut, and what the memory holds."""

from msgspec.structs import replace

from policies.cuts import Cut, cuts
from policies.draft import FRAME_TOKENS, Draft
from policies.memory.compose import Composer
from policies.memory.lifecycle import Assessor
from policies.memory.quoting import is_discarded
from policies.memory.recall import query_text
from policies.state import Fold, Line, State
from policies.text.terms import terms
from policies.tokens import counter
from policies.wire.message import Rewrite, read_message

# Providers cache no shorter prompt, so folding below this would raise the bill.
CACHE_MINIMUM = 1024
PREV = 0.5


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
    clips = _clips(draft, cut, reserved if given else 0)
    room = draft.allowed - limits.fixed - cut.tokens(history) + sum(clip[2] for clip in clips)
    lines, unpinned = given, 0
    if "summarise" in draft.policy.strategies and room > reserved:
        recent = cut.tokens(history) - draft.deepest.tokens(history)
        depth = int(draft.policy.fold.depth * limits.working_memory)
        quoter = draft.quoter(seen)
        asked = set(terms(query_text(history.messages[draft.deepest.carrier].text)))
        assessor = Assessor(quoter.ledger, draft.policy, history.turn, asked, draft.marks, draft.extras.now)
        composer = Composer(quoter, assessor, *cut, limits.working_memory, (room - reserved) * 3 // 4)
        if quoter.ledger.visits:
            composer.compose(max(depth - recent, depth // 2), _carried_profile(draft, previous), draft.extras.summaries)
        lines, unpinned = given + composer.lines, composer.unpinned
    through = history.turns[cut.kept] - 1 if cut.carrier == cut.kept else 0
    memory = draft.block("memory", lines, room, cut.carrier, through)
    return Fold(memory, cut.kept, seen, reason, discards_basis(draft), clips, unpinned)


def discards_basis(draft: Draft) -> str:
    return " ".join(discard.id for discard in draft.extras.discards)


def _choose_cut(draft: Draft, earliest: int, reserved: int) -> Cut:
    history, policy, limits = draft.history, draft.policy, draft.limits
    whole = draft.deepest.tokens(history)
    free = draft.allowed - limits.fixed - whole - reserved
    share = min(policy.layers.recent, policy.fold.depth) * limits.working_memory
    worth_caching = min(CACHE_MINIMUM - limits.fixed - whole, free / 2) if limits.budget > 1.5 * CACHE_MINIMUM else 0
    chosen, exchanges = draft.deepest, 0
    for cut in cuts(history):
        if cut == draft.deepest:
            continue
        tokens = cut.tokens(history) - whole
        turns = history.turn - history.turns[cut.kept]
        is_previous = exchanges == 0 and tokens <= free * PREV
        is_recent = tokens <= min(share, free / 2) and turns <= policy.fold.recent_turns
        if cut.kept < earliest or cut.carrier < earliest <= draft.deepest.carrier:
            break
        if not (is_previous or is_recent or tokens <= worth_caching - share):
            break
        chosen = cut
        exchanges += cut.carrier == cut.kept or draft.in_tool_loop
    return chosen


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
            tokens = read_message(message.rewritten(Rewrite(clip_chars=chars)), counter(history.encoding)).tokens
        if tokens < message.tokens:
            clips.append((at, chars, message.tokens - tokens))
        room -= tokens
    return tuple(clips)
