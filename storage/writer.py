"""Writing the log: group commits before prompts are sent, and outcomes shortly after they end."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Generic, TypeVar

import sqlalchemy as sa
import structlog

from ctxfold.storage.database import BREATH_SECONDS, Conflict, Database, StorageError, hold_epoch, insert_new
from ctxfold.storage.frequent import Frequent
from ctxfold.storage.pieces import Bundle, Piece, insert_pieces
from ctxfold.storage.profiles import MemoryRow, remember, supersede
from ctxfold.storage.rows import NewRow, OutcomeRow
from ctxfold.storage.states import StateRow
from ctxfold.storage.tables import garbage, pieces, requests, states

R = TypeVar("R", NewRow, OutcomeRow)

_OUTCOME_DELAY_SECONDS = 0.05
_RETRY_SECONDS = 1
_MOST_WAITING_OUTCOMES = 2000
_KNOWN_PIECES = 20_000
_BRIEF_BYTES = 256 << 10
_BATCH_BYTES, _BATCH_PIECES = 2 << 20, 2000

_INSERT_REQUEST, _INSERT_STATE = Frequent(lambda _: requests.insert()), Frequent(lambda _: states.insert())
_FINISH = Frequent(lambda _: requests.update().where(requests.c.id == sa.bindparam("request")))
_STILL_LOGGED = sa.select(requests.c.id).where(requests.c.id.in_(sa.bindparam("ids", expanding=True)))

log = structlog.get_logger()


@dataclass(slots=True)
class Entry(Generic[R]):
    """A request as it is about to be sent or, as an outcome, how it ended."""

    epoch: int  # under which everything that it was planned from was read
    request: R
    pieces: Bundle
    states: list[StateRow] = field(default_factory=list)
    memories: list[MemoryRow] = field(default_factory=list)
    superseded: Sequence[bytes] = ()  # keys of memories
    holders: list[bytes] = field(default_factory=list)  # pieces that held its own until it was committed


Start = Entry[NewRow]
Outcome = Entry[OutcomeRow]


class Writer:
    def __init__(self, database: Database, epoch: int) -> None:
        self.epoch = epoch
        self._database = database
        self._known: dict[bytes, None] = {}  # pieces that are stored, as of `epoch`
        self._entries: list[tuple[Start, asyncio.Future[None]]] = []
        self._committing: asyncio.Task[None] | None = None
        self._outcomes: list[Callable[[], Outcome]] = []
        self._finishing: asyncio.Task[None] | None = None
        self._flushing = asyncio.Lock()
        self._is_crowded = False
        self._last_entry_at = 0.0

    @property
    def idle_seconds(self) -> float:
        return time.monotonic() - self._last_entry_at

    def observe(self, epoch: int) -> None:
        if epoch > self.epoch:
            self.epoch, self._known = epoch, {}

    async def commit(self, entry: Start) -> None:
        """Raises `Conflict` when the entry was planned from state that has changed since."""
        if len(entry.pieces) > _BATCH_PIECES or _size(entry.pieces.values()) > _BATCH_BYTES:
            await self._write_ahead(entry)
        done, self._last_entry_at = asyncio.get_running_loop().create_future(), time.monotonic()
        self._entries.append((entry, done))
        if self._committing is None:
            self._committing = asyncio.create_task(self._commit_groups())
        await done

    def finish_soon(self, outcome: Callable[[], Outcome]) -> None:
        """Building and writing an outcome waits a moment, so that it does not delay the client's next request."""
        self._outcomes.append(outcome)
        if self._finishing is None:
            self._finishing = asyncio.create_task(self._finish_later())

    async def flush(self) -> bool:
        """Writes the waiting outcomes, and says whether it could. Those that cannot be written keep waiting."""
        # A caller whose client leaves is cancelled, and must not take other requests' outcomes with it.
        return await asyncio.shield(self._write_waiting())

    async def _write_waiting(self) -> bool:
        async with self._flushing:
            waiting, self._outcomes = self._outcomes, []
            outcomes = list(filter(None, map(_built, waiting)))
            try:
                if outcomes:
                    await self._write(chain(*(o.pieces.values() for o in outcomes)))(_write_outcomes, outcomes)
            except StorageError as error:
                log.error("outcomes_not_logged", waiting=len(outcomes), cause=str(error))
                self._outcomes[:0] = [_constant(outcome) for outcome in outcomes[-_MOST_WAITING_OUTCOMES:]]
                return False
            return True

    async def close(self) -> None:
        if self._committing:
            await self._committing
        await self.flush()
        if self._finishing:
            self._finishing.cancel()

    async def _write_ahead(self, entry: Start) -> None:
        """Writes a large entry's pieces in batches, between which others commit. Until it does, they are garbage."""
        manifest = entry.request["manifest"]
        last = Bundle({manifest: entry.pieces.pop(manifest)})
        known = self._known if entry.epoch == self.epoch else {}
        for batch in _in_batches(item for item in entry.pieces.items() if item[0] not in known):
            entry.holders.append(batch.add(secrets.token_bytes(16), list(batch)))
            await self._database.write(_write_held, batch, entry.holders[-1])
            await asyncio.sleep(BREATH_SECONDS)
        entry.pieces = last

    def _write(self, some: Iterable[Piece]) -> Callable[..., Awaitable[None]]:
        """Under load a write goes to the background, where waiting for the disk overlaps with other requests."""
        is_brief = not self._is_crowded and _size(some) < _BRIEF_BYTES
        return self._database.write_brief if is_brief else self._database.write

    async def _finish_later(self) -> None:
        try:
            await asyncio.sleep(_OUTCOME_DELAY_SECONDS)
            while self._outcomes:
                await asyncio.sleep(_OUTCOME_DELAY_SECONDS if await self.flush() else _RETRY_SECONDS)
        finally:
            self._finishing = None

    async def _commit_groups(self) -> None:
        try:
            while self._entries:
                group, self._entries = self._entries, []
                self._is_crowded |= len(group) > 1
                await self._commit_group(group)
                self._is_crowded = len(group) + len(self._entries) > 1
        finally:
            self._committing = None

    async def _commit_group(self, group: Sequence[tuple[Start, asyncio.Future[None]]]) -> None:
        entries = [entry for entry, _ in group]
        new = {digest: piece for e in entries for digest, piece in e.pieces.items() if digest not in self._known}
        failure: Exception | None = None
        try:
            await self._write(new.values())(_write_entries, entries, new, self.epoch)
        except Conflict as conflict:
            if isinstance(conflict, _Erased):
                self.observe(conflict.epoch)
            if len(group) > 1:  # find the loser
                for member in group:
                    await self._commit_group([member])
                return
            failure = conflict
        except Exception as error:  # whatever it is, the waiting requests must hear of it
            failure = error
        if failure is None and entries[0].epoch == self.epoch:
            if len(self._known) > _KNOWN_PIECES:
                self._known = {}
            self._known.update(dict.fromkeys(new))
        for _, done in group:
            if done.cancelled():
                continue
            if failure:
                done.set_exception(failure)
            else:
                done.set_result(None)


class _Erased(Conflict):
    def __init__(self, epoch: int) -> None:
        super().__init__("an erasure came first")
        self.epoch = epoch


def _size(some: Iterable[Piece]) -> int:
    return sum(len(piece.body) + 200 for piece in some)


def _in_batches(some: Iterable[tuple[bytes, Piece]]) -> Iterator[Bundle]:
    batch, size = Bundle(), 0
    for digest, piece in some:
        batch[digest], size = piece, size + len(piece.body)
        if size >= _BATCH_BYTES or len(batch) >= _BATCH_PIECES:
            yield batch
            batch, size = Bundle(), 0
    if batch:
        yield batch


def _write_held(connection: sa.Connection, batch: Bundle, holder: bytes) -> None:
    hold_epoch(connection)
    insert_pieces(connection, batch)
    connection.execute(garbage.insert().values(hash=holder))


def _built(build: Callable[[], Outcome]) -> Outcome | None:
    try:
        return build()
    except Exception as error:  # a fault with one reply must not lose the others
        log.error("outcomes_not_logged", cause=type(error).__name__)
        return None


def _constant(outcome: Outcome) -> Callable[[], Outcome]:
    return lambda: outcome


def _write_entries(
    connection: sa.Connection, entries: Sequence[Start], new: dict[bytes, Piece], known_epoch: int
) -> None:
    current = hold_epoch(connection)
    if known_epoch != current or any(entry.epoch != current for entry in entries):
        raise _Erased(current)
    insert_pieces(connection, new)
    _INSERT_STATE.run(connection, [row for entry in entries for row in entry.states])
    _INSERT_REQUEST.run(connection, [entry.request for entry in entries])
    remember(connection, [row for entry in entries for row in entry.memories])
    # Second, since SQLite would give the last rows their old numbers again.
    supersede(connection, [key for entry in entries for key in entry.superseded])
    if holders := [holder for entry in entries for holder in entry.holders]:
        connection.execute(garbage.delete().where(garbage.c.hash.in_(holders)))
        connection.execute(pieces.delete().where(pieces.c.hash.in_(holders)))


def _write_outcomes(connection: sa.Connection, outcomes: Sequence[Outcome]) -> None:
    current = hold_epoch(connection)
    if doubtful := [outcome.request["request"] for outcome in outcomes if outcome.epoch != current]:
        # An erasure ran meanwhile. A reply must not outlive its request, nor feed a profile that was erased.
        logged = set(connection.scalars(_STILL_LOGGED, {"ids": doubtful}))
        outcomes = [outcome for outcome in outcomes if outcome.epoch == current or outcome.request["request"] in logged]
    insert_pieces(connection, {digest: piece for o in outcomes for digest, piece in o.pieces.items()})
    _FINISH.run(connection, [outcome.request for outcome in outcomes])
    current_ones = [outcome for outcome in outcomes if outcome.epoch == current]
    if state_rows := [row for outcome in current_ones for row in outcome.states]:
        connection.execute(insert_new(states, connection.dialect.name), state_rows)
    remember(connection, [row for outcome in current_ones for row in outcome.memories])
