"""From a logged record back to the arguments of its plan, and to its explanation."""

from contextlib import suppress

from msgspec.structs import replace

from ctxfold.models import load_model
from ctxfold.policies import ENGINE_VERSION
from ctxfold.policies.caching import Lru
from ctxfold.policies.conversation.cache import HistoryCache
from ctxfold.policies.conversation.history import History
from ctxfold.policies.conversation.message import Message, read_abridged
from ctxfold.policies.explain.explanation import explain, prompt_parts
from ctxfold.policies.explain.find import Finding, find
from ctxfold.policies.explain.provenance import Explanation, Part
from ctxfold.policies.planning.arguments import Arguments
from ctxfold.policies.settings.policy import Policy, policy_from_text
from ctxfold.policies.settings.schema import SettingsError
from ctxfold.policies.state.state import State
from ctxfold.policies.text.json import BadRequest, read_object
from ctxfold.storage.records import Record

_CACHE_BYTES = 256 << 20
_SENT_WHOLE = ("bypassed", "unplanned")


class Reader:
    """Parses records. Given them in order, it parses and indexes each message of a conversation once."""

    def __init__(self) -> None:
        self._cache = Lru(_CACHE_BYTES)
        self._histories = HistoryCache[History](self._cache)
        self.explained = Lru(1)  # the latest request, whose several views all start from it

    def arguments(self, record: Record, policy: Policy | None = None, *, as_received: bool = False) -> Arguments:
        """Under the logged policy, or what the proxy would have planned from under `policy`."""
        request = record.format.read_request(record.received)
        if policy is not None and not policy.strategies:  # such a policy gets nothing from a session
            as_received = True
        raws = list(map(bytes, request.conversation)) if as_received else record.history
        policy = policy or self.policy(record)
        empty = History.empty(record.row["tenant"], record.format, policy.budget.encoding)
        return Arguments(request, self._histories.read(empty, raws), policy)

    def policy(self, record: Record) -> Policy:
        logged = record.policy_text, record.manifest.engine
        policy: Policy | None = self._cache.get(logged)
        if policy is None:
            policy = policy_from_text(*logged)
            self._cache.put(logged, policy, 10 * len(record.policy_text))
        return policy


def was_planned(record: Record) -> bool:
    return record.row["kind"] not in ("summary", "refused") and record.row["action"] not in (*_SENT_WHOLE, "carried")


def prompt_source(record: Record, reader: Reader) -> tuple[Arguments, State]:
    """What the logged prompt was made from. Without a plan that is the request as it came, whatever was stored."""
    if was_planned(record) or record.row["action"] == "carried":
        return reader.arguments(record), record.state
    return reader.arguments(record, as_received=True), State()


def explain_record(record: Record, reader: Reader | None = None) -> Explanation | None:
    """None when there is no prompt. In shadow mode it explains the plan, which was not sent."""
    if record.sent is None:
        return None
    reader = reader or Reader()
    explanation: Explanation | None = reader.explained.get(record.row["id"])
    if explanation is None:
        (request, history, policy), state = prompt_source(record, reader)
        reader.explained.put(record.row["id"], explanation := explain(request, history, state, policy, record.extras))
    return explanation


def logged_parts(record: Record, reader: Reader) -> list[Part]:
    (request, history, _), state = prompt_source(record, reader)
    return list(prompt_parts(request, history, state))


def find_in(record: Record, reader: Reader, explanation: Explanation, phrase: str) -> Finding:
    from ctxfold.policies.planning.plan import note_builder_for  # the planner is slow to import

    (request, history, policy), state = prompt_source(record, reader)
    extras = replace(record.extras, embedder=embedder_for(policy))
    return find(explanation, phrase, note_builder_for(request, history, state, policy, extras))


def saw_everything(record: Record) -> bool:
    """Whether the logged reply was written with the whole history in view."""
    return record.row["action"] == "shadowed" or (record.row["action"] != "relayed" and record.state.fold is None)


def reply_of(record: Record) -> list[Message]:
    with suppress(BadRequest):
        raws = record.format.reply_messages(read_object(record.reply or b""))
        return [read_abridged(record.format, raw, len) for raw in raws]
    return []


def embedder_for(policy: Policy) -> str:
    with suppress(SettingsError):
        return load_model(policy.recall.model) if policy.recall.model else ""
    return ""


def caveats(record: Record) -> list[str]:
    """What a reader has to know about this record, in whole sentences."""
    row, manifest = record.row, record.manifest
    if row["kind"] == "refused":
        return ["ctxfold refused this request itself. Nothing was sent, and its body is not kept."]
    added = len(record.history) - len(record.format.read_request(record.received).conversation)
    cases = [
        (manifest.erased, "The prompt quoted something that has since been erased, so it cannot be rebuilt."),
        (row["kind"] == "summary", "This is ctxfold's own call to the summariser; it was not planned."),
        (row["kind"] == "side", "This is a side request: it does not enter its session's memory."),
        (row["action"] == "shadowed", "Shadow mode: this plan was logged, and the original was sent."),
        (row["action"] in _SENT_WHOLE, f"The original was sent without a plan: {manifest.reason}."),
        (row["action"] == "carried", f"This is the previous prompt with the new messages, since {manifest.reason}."),
        (row["action"] == "relayed", "The upstream holds the earlier messages, so only this increment is on record."),
        (row["attempt"] > 1, "This is the second attempt, after the upstream refused the first prompt."),
        (added > 0, f"The session supplied {added} earlier messages that the client did not send."),
        (
            manifest.engine != ENGINE_VERSION,
            f"Engine version {manifest.engine} made this prompt and this is version {ENGINE_VERSION}: "
            "the prompt is shown as it was sent, and the facts as today's engine reads them.",
        ),
    ]
    return [sentence for applies, sentence in cases if applies]
