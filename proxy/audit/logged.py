"""From a logged record back to the arguments of its plan, and to its explanation."""

from collections.abc import Sequence
from typing import NamedTuple

from policies import ENGINE_VERSION
from policies.explain import Explanation, explain
from policies.history import History, empty_history
from policies.policy import Policy, policy_from_text
from policies.state import State
from policies.wire.request import ChatRequest, read_request
from proxy.lru import Lru
from storage.records import Record

_CACHE_BYTES = 256 << 20


class Arguments(NamedTuple):
    request: ChatRequest
    history: History
    policy: Policy


class Reader:
    """Parses records. Given them in order, it parses and indexes each message of a conversation once."""

    def __init__(self) -> None:
        self._cache = Lru(_CACHE_BYTES)

    def arguments(self, record: Record, policy: Policy | None = None, *, as_received: bool = False) -> Arguments:
        """Under the logged policy, or what the proxy would have planned from under `policy`."""
        request = read_request(record.received)
        if policy is not None and not policy.strategies:  # such a policy gets nothing from a session
            as_received = True
        raws = list(map(bytes, request.conversation)) if as_received else record.history
        policy = policy or self.policy(record)
        return Arguments(request, self._history(record, raws, policy.budget.encoding), policy)

    def policy(self, record: Record) -> Policy:
        policy: Policy | None = self._cache.get(record.policy_text)
        if policy is None:
            policy = policy_from_text(record.policy_text)
            self._cache.put(record.policy_text, policy, 10 * len(record.policy_text))
        return policy

    def _history(self, record: Record, raws: Sequence[bytes], encoding: str) -> History:
        tenant = record.row["tenant"]
        opening = (tenant, encoding, *raws[:1])
        own = (record.row["session"], len(raws) == len(record.history), *opening)
        # A branch gets a label of its own, so it starts from the latest conversation that opened the same way.
        base: History = (
            self._cache.get(own) or self._cache.get(self._cache.get(opening)) or empty_history(tenant, encoding)
        )
        shared = base.shared_with(raws)
        history = base if shared == len(base) == len(raws) else base.reading(shared, raws[shared:])
        self._cache.put(own, history, 8000 + 1500 * len(history) + 5 * history.size)
        self._cache.put(opening, own, 500 + sum(map(len, raws[:1])))
        return history


def was_planned(record: Record) -> bool:
    return record.row["kind"] != "summary" and record.row["action"] not in ("bypassed", "failed")


def prompt_source(record: Record, reader: Reader) -> tuple[Arguments, State]:
    """What the logged prompt was made from. Without a plan that is the request as it came, whatever was stored."""
    if was_planned(record):
        return reader.arguments(record), record.state
    return reader.arguments(record, as_received=True), State()


def explain_record(record: Record, reader: Reader | None = None) -> Explanation | None:
    """None when the prompt has been erased. In shadow mode it explains the plan, which was not sent."""
    if record.manifest.erased:
        return None
    (request, history, policy), state = prompt_source(record, reader or Reader())
    return explain(request, history, state, policy, record.extras)


def caveats(record: Record) -> list[str]:
    """What a reader has to know about this record, in whole sentences."""
    row, manifest = record.row, record.manifest
    added = len(record.history) - len(read_request(record.received).conversation)
    cases = [
        (manifest.erased, "The prompt quoted something that has since been erased, so it cannot be rebuilt."),
        (row["kind"] == "summary", "This is ctxfold's own call to the summariser; it was not planned."),
        (row["kind"] == "side", "This is a side request: it does not enter its session's memory."),
        (row["action"] == "shadowed", "Shadow mode: this plan was logged, and the original was sent."),
        (row["action"] in ("bypassed", "failed"), f"The original was sent without a plan: {manifest.reason}."),
        (row["attempt"] > 1, "This is the second attempt, after the upstream refused a longer prompt."),
        (added > 0, f"The session supplied {added} earlier messages that the client did not send."),
        (
            manifest.engine != ENGINE_VERSION,
            f"Engine version {manifest.engine} made this prompt and this is version {ENGINE_VERSION}: "
            "the prompt is shown as logged, but the ledger and a replay may differ.",
        ),
    ]
    return [sentence for applies, sentence in cases if applies]
