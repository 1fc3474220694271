"""Each request's format; and summaries under keys that hold no policy."""

from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from alembic import op
from msgspec import msgpack

from ctxfold.policies.conversation.history import History
from ctxfold.policies.formats.registry import CHAT
from ctxfold.storage.manifest import read_manifest
from ctxfold.storage.pieces import NOTHING, Damaged, PieceReader
from ctxfold.storage.states import LABEL_PREFIX, Scope, summary_keyer

revision = "0002"
down_revision = "0001"

_SUMMARIES = sa.text(
    'SELECT s.key, s.piece, s.request, r.tenant, r.session, r."user", c.manifest'
    " FROM requests r JOIN states s ON s.request = r.id"
    " JOIN requests c ON c.seq = (SELECT min(seq) FROM requests WHERE leaf = r.leaf AND kind = 'chat')"
    " WHERE r.kind = 'summary' AND s.piece <> :nothing ORDER BY r.seq"
)
_IS_TAKEN = sa.text("SELECT 1 FROM states WHERE key = :new")
_MOVE = sa.text("UPDATE states SET key = :new WHERE key = :old")


def upgrade() -> None:
    op.add_column("requests", sa.Column("format", sa.Text, nullable=False, server_default="chat"))
    connection = op.get_bind()
    reader = PieceReader(connection)
    for row in connection.execute(_SUMMARIES, {"nothing": NOTHING}).all():
        with suppress(Damaged):
            keys = {"old": row.key, "new": _summary_key(reader, row)}
            if not connection.scalar(_IS_TAKEN, keys):  # by another policy's summary of the same messages
                connection.execute(_MOVE, keys)


def _summary_key(reader: PieceReader, row: sa.Row[Any]) -> bytes:
    """A summary is stored under the last message that it covers."""
    end = msgpack.decode(reader.body(row.piece))["end"]
    raws = reader.messages(read_manifest(reader, row.manifest).history)[:end]
    messages = (CHAT.read_message(raw, len) for raw in raws)  # tokens play no part in a node
    node = History.empty(row.tenant, CHAT, "").continued(0, messages).nodes[-1]
    scope = Scope(row.tenant, None if row.session.startswith(LABEL_PREFIX) else row.session, row.user)
    return summary_keyer(scope.keyer(b"leaf"))(node)
