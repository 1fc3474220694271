"""Finding out all that a plan depends on: the whole history, the stored state, and the extras."""

import time

from msgspec.structs import replace

from policies.align import aligned, is_side_request
from policies.history import History, empty_history
from policies.state import Extras
from proxy.context.call import Call
from proxy.context.histories import Histories
from proxy.context.profiles import Profiles
from proxy.context.sessions import Sessions, business_of, with_session, with_state
from proxy.context.situation import Position, Situation
from proxy.context.windows import Windows
from proxy.lru import Lru
from storage.database import Database
from storage.sessions import Document, Session
from storage.states import Found, Scope, find

# A prompt this small fits any window worth asking the upstream about.
_ALWAYS_FITS = 300


class Lookup:
    def __init__(self, database: Database, cache: Lru, windows: Windows) -> None:
        self._database, self._windows = database, windows
        self._histories = Histories(cache)
        self.sessions = Sessions(database, cache)
        self.profiles = Profiles(database, cache)

    async def without_storage(self, call: Call, epoch: int) -> Situation:
        """What the request alone tells."""
        policy, tenant = call.policy, call.scope.tenant
        history = await self._histories.of(call.request, tenant, policy.budget.encoding)
        size = call.request.fixed_tokens(history.encoding) + history.tokens()
        matters = size > _ALWAYS_FITS or call.scope.session or call.scope.user
        extras = Extras(
            now=time.time(),
            window=await self._windows.window(call.route, call.model) if matters and call.is_managed else None,
            calibration=self._windows.calibration(tenant, call.route, call.model),
            scene=call.scene,
            business=None if call.inline_state is None else business_of(call.inline_state, None),
        )
        keys = call.scope.keyer(policy.fingerprint), call.scope.keyer(b"leaf")
        return Situation(epoch, "chat", call.scope, history, history, Found(), extras, *keys)

    async def situation(self, call: Call, epoch: int, *, fresh: bool) -> Situation:
        """`fresh` reads the database even where this process believes that it knows the state."""
        situation = await self.without_storage(call, epoch)
        if not situation.history.messages:
            return situation
        if call.scope.session or call.scope.user:
            await self._join_session(call, situation)
        await self._find_state(situation, fresh)
        if situation.scope.user and call.policy.profile.enabled and call.is_managed:
            situation.extras = await self.profiles.added_to(
                situation.extras,
                situation.scope,
                call.request,
                situation.history,
                situation.found.state,
                call.policy,
                epoch,
            )
        return situation

    async def _join_session(self, call: Call, situation: Situation) -> None:
        scope, received = call.scope, situation.received
        stored, sent_history = empty_history(scope.tenant, received.encoding), False
        if scope.session:
            situation.session = await self.sessions.change(scope, lambda session: session.document)
            stored, sent_history = await self.sessions.transcript(situation.session, received.encoding)
        if call.bypass or is_side_request(call.request.instructions(received.encoding), received, stored):
            situation.kind, situation.scope, situation.session = "side", Scope(scope.tenant, None, None), None
            situation.state_key = scope.keyer(b"side" + call.policy.fingerprint)
            situation.leaf_key = scope.keyer(b"side")
            return
        if situation.session is None or not call.is_managed:
            return
        history = situation.history = aligned(stored, received, sent_history=sent_history)
        inline, document = situation.extras.business, situation.session.document
        if inline and with_state(document, inline) is not document:

            def set_inline(session: Session) -> Document:
                return with_state(session.document, replace(inline, turn=max(0, history.turn - 1)))

            document = (await self.sessions.change(scope, set_inline)).document
        situation.extras = with_session(situation.extras, document, history.turn)

    async def _find_state(self, situation: Situation, fresh: bool) -> None:
        history = situation.history
        position = history.recall_derived(situation.state_key, len(history), Position(0, situation.epoch, Found()))
        if position.epoch == situation.epoch and not fresh and _follows_on(history, position.end):
            situation.found, situation.summarised = position.found, position.summarised
        else:
            situation.found = await self._database.read(find, history.nodes, situation.state_key, situation.leaf_key)
        if 0 < position.end < len(history):
            position.next_node = position.next_node or history.nodes[-1]
            if position.next_node not in history.nodes[position.end :] and situation.found.logged == position.end:
                situation.found = situation.found._replace(label=None)


def _follows_on(history: History, end: int) -> bool:
    """With a second reply since `end`, some other process has served a request in between, and may have folded."""
    replies = (message for message in history.messages[end:] if message.role == "assistant")
    if end:
        next(replies, None)
    return next(replies, None) is None
