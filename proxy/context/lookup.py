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
from storage.sessions import Document
from storage.states import Found, find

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
        return Situation.of(call.scope, policy, history, extras, epoch)

    async def situation(self, call: Call, epoch: int, *, fresh: bool) -> Situation:
        """`fresh` reads the database even where this process believes that it knows the state."""
        situation = await self.without_storage(call, epoch)
        if not situation.history.messages:
            return situation
        if call.scope.session or call.scope.user:
            await self._join_session(call, situation)
        await self._find_state(situation, fresh)
        if situation.scope.user and call.policy.profile.enabled and call.is_managed:
            situation.extras = await self.profiles.extras_for(situation, call.request, call.policy)
        return situation

    async def _join_session(self, call: Call, situation: Situation) -> None:
        scope, received = call.scope, situation.received
        stored, sent_history = empty_history(scope.tenant, received.encoding), False
        if scope.session:
            situation.session = await self.sessions.change(scope, lambda session: session.document)
            stored, sent_history = await self.sessions.transcript(situation.session, received.encoding)
        if call.bypass or is_side_request(call.request.instructions(received.encoding), received, stored):
            situation.set_aside()
        elif situation.session and call.is_managed:
            situation.history = aligned(stored, received, sent_history=sent_history)
            document = await self._with_inline_state(situation, situation.session.document)
            situation.extras = with_session(situation.extras, document, situation.history.turn)

    async def _with_inline_state(self, situation: Situation, document: Document) -> Document:
        inline, history = situation.extras.business, situation.history
        if inline is None or with_state(document, inline) is document:
            return document
        # The application set it before it saw the user's new message, but after the one that opened a tool loop.
        dated = replace(inline, turn=history.turn - (history.messages[-1].role == "user"))
        return (await self.sessions.change(situation.scope, lambda now: with_state(now.document, dated))).document

    async def _find_state(self, situation: Situation, fresh: bool) -> None:
        history, nowhere = situation.history, Position(0, situation.epoch, situation.state_key, Found())
        position = history.recall_derived(Position, len(history), nowhere)
        if position.state_key != situation.state_key:
            position = nowhere
        if position.epoch == situation.epoch and not fresh and _follows_on(history, position.end):
            situation.found, situation.summarised = position.found, position.summarised
        else:
            situation.found = await self._database.read(find, history.nodes, situation.state_key, situation.leaf_key)
        # An opening that another process has logged is more likely a new chat than a retry.
        opens_alike = len(history) == 1 and not position.end
        if situation.found.label and (opens_alike or _has_diverged(history, position, situation.found)):
            situation.found = situation.found._replace(label=None)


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
