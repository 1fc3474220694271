"""Finding out all that a plan depends on: the whole history, the stored state, and the extras."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from ctxfold.models import model_in_use
from ctxfold.policies.caching import Lru
from ctxfold.policies.conversation.align import aligned, is_side_request, repeats
from ctxfold.policies.conversation.cache import HistoryCache
from ctxfold.policies.conversation.history import History
from ctxfold.policies.formats.request import Request
from ctxfold.policies.settings.policy import Policy
from ctxfold.policies.state.extras import Extras
from ctxfold.proxy.common.logs import log_embedding_model
from ctxfold.proxy.common.offload import compute, giving_way
from ctxfold.proxy.context.incoming import Incoming
from ctxfold.proxy.context.inputs import PlanInputs, Position
from ctxfold.proxy.context.profiles import Profiles
from ctxfold.proxy.context.served import ServedHistory, Spelling, reading_size
from ctxfold.proxy.context.sessions import Sessions, business_of, with_session, with_state
from ctxfold.proxy.context.windows import Window, Windows
from ctxfold.storage.database import Database
from ctxfold.storage.sessions import Document, Session
from ctxfold.storage.states import Found, find

# A prompt this small fits any window worth asking the upstream about.
_ALWAYS_FITS = 300
_HASHED_PER_BYTE_READ = 100


class Lookup:
    def __init__(self, database: Database, cache: Lru, windows: Windows) -> None:
        self._database, self._windows = database, windows
        self._histories = HistoryCache[ServedHistory](cache)
        self.sessions = Sessions(database, cache)
        self.profiles = Profiles(database, cache)

    async def without_storage(self, incoming: Incoming, epoch: int) -> PlanInputs:
        """What the request alone tells."""
        policy, tenant = incoming.policy, incoming.scope.tenant
        history = await self._history(incoming.request, tenant, policy.budget.encoding)
        size = incoming.request.fixed_tokens(history.encoding) + history.tokens()
        matters = size > _ALWAYS_FITS or incoming.scope.session or incoming.scope.user
        now, is_asked = time.time(), matters and incoming.is_managed
        window = await self._windows.window(incoming.route, incoming.model) if is_asked else Window()
        extras = Extras(
            now=now,
            window=window.tokens,
            is_window_guessed=window.is_guess,
            embedder=model_in_use(policy.recall.model, log_embedding_model),
            calibration=self._windows.calibration(tenant, incoming.route, incoming.model),
            scene=incoming.scene,
            business=None if incoming.inline_state is None else business_of(incoming.inline_state, None),
        )
        return PlanInputs.of(incoming.scope, policy, history, extras, epoch)

    async def inputs(self, incoming: Incoming, epoch: int, *, fresh: bool) -> PlanInputs:
        """`fresh` reads the database even where this process believes that it knows the state."""
        inputs = await self.without_storage(incoming, epoch)
        if not inputs.history.messages:
            return inputs
        is_rebound = False
        if incoming.scope.session or incoming.scope.user or incoming.purpose == "compaction":
            is_rebound = await self._join_session(incoming, inputs)
        if incoming.request.is_increment:
            inputs.keep_apart(b"increment")
            inputs.may_edit = False
        await self._find_state(inputs, incoming, fresh)
        is_rebound |= inputs.found.is_rebound or (inputs.kind == "side" and inputs.found.state.changes_prompt)
        if is_rebound and _is_signed(inputs.history):
            inputs.extras = replace(inputs.extras, is_rebound=True)
        if inputs.scope.user and incoming.policy.profile.enabled and incoming.is_managed:
            inputs.extras = await self.profiles.extras_for(inputs, incoming.request, incoming.policy)
        return inputs

    async def stored_state(self, inputs: PlanInputs, policy: Policy) -> Found:
        return await self._database.read(find, inputs.history.nodes, inputs.state_key, inputs.leaf_key, policy.text)

    async def _history(self, request: Request, tenant: str, encoding: str) -> ServedHistory:
        raws = request.conversation
        base = self._histories.nearest(ServedHistory.empty(tenant, request.format, encoding), raws)
        size = len(request.body) // _HASHED_PER_BYTE_READ + 5 * len(raws)
        shared, spelling = await compute(size, base.shared_with_request, request)
        if shared == len(base) == len(raws):
            return base
        new = raws[shared:]
        history = await compute(reading_size(new), base.reading, shared, giving_way(new))
        history.progress.put(Spelling, spelling)
        return self._histories.keep(history, base, shared)

    async def _join_session(self, incoming: Incoming, inputs: PlanInputs) -> bool:
        """Gives whether it is a side request whose reasoning is bound to the conversation's own prompts."""
        scope, received, request = incoming.scope, inputs.received, incoming.request
        stored, sent_history = received.continued(0, ()), False
        if scope.session:
            inputs.session = await self._change(incoming, lambda session: session.document)
            if (head := inputs.session.head) and head.format == received.format.name and not request.is_increment:
                stored, sent_history = await self.sessions.transcript(inputs.session, received.encoding)
        is_side = incoming.bypass or incoming.purpose in ("side", "compaction")
        if is_side or is_side_request(request.instructions(received.encoding), received, stored):
            own = await self.stored_state(inputs, incoming.policy) if _is_signed(received) else Found()
            inputs.set_aside()
            return own.is_rebound or own.state.changes_prompt
        if inputs.session and incoming.is_managed:
            document = inputs.session.document
            inputs.history = aligned(stored, received, sent_history=sent_history, is_agent=document.is_agent)
            if not document.is_agent and request.fields.get("tools") and repeats(stored, received):
                document = (await self._change(incoming, lambda now: replace(now.document, is_agent=True))).document
            inputs.may_edit = len(received) > 1 or not document.is_agent
            document = await self._with_inline_state(incoming, inputs, document)
            inputs.extras = with_session(inputs.extras, document, inputs.history.turn)
        return False

    async def _change(self, incoming: Incoming, edit: Callable[[Session], Document]) -> Session:
        if incoming.purpose != "count":
            return await self.sessions.change(incoming.scope, edit)
        session = await self.sessions.read(incoming.scope)
        return session._replace(document=edit(session))

    async def _with_inline_state(self, incoming: Incoming, inputs: PlanInputs, document: Document) -> Document:
        inline, history = inputs.extras.business, inputs.history
        if inline is None or with_state(document, inline) is document:
            return document
        # The application set it before it saw the user's new message, but after the one that opened a tool loop.
        dated = replace(inline, turn=history.turn - (history.messages[-1].opens_turn))
        return (await self._change(incoming, lambda now: with_state(now.document, dated))).document

    async def _find_state(self, inputs: PlanInputs, incoming: Incoming, fresh: bool) -> None:
        history, nowhere = inputs.history, Position(0, inputs.epoch, inputs.state_key, Found())
        position = history.progress.furthest(Position, len(history), nowhere)
        if position.state_key != inputs.state_key:
            position = nowhere
        if position.epoch == inputs.epoch and not fresh and _follows_on(history, position.end):
            inputs.found, inputs.summarised = position.found, position.summarised
        else:
            inputs.found = await self.stored_state(inputs, incoming.policy)
        if incoming.purpose == "count":
            return
        # An opening that another process has logged is more likely a new chat than a retry.
        opens_alike = len(history) == 1 and not position.end
        if inputs.found.label and (opens_alike or _has_diverged(history, position, inputs.found)):
            inputs.found = inputs.found._replace(label=None)


def _is_signed(history: History) -> bool:
    return any(message.signed for message in reversed(history.messages))


def _has_diverged(history: History, position: Position, found: Found) -> bool:
    """The first request that goes on from `position` claims its label, even before that request is logged."""
    if not 0 < position.end == found.logged < len(history):
        return False
    position.next_node = position.next_node or history.nodes[-1]
    return position.next_node not in history.nodes[position.end :]


def _follows_on(history: History, end: int) -> bool:
    """With a second reply since `end`, some other process has served a request in between, and may have folded."""
    replies = (message for message in history.messages[end:] if message.role == "assistant")
    if end:
        next(replies, None)
    return next(replies, None) is None
