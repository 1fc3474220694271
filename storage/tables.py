"""The schema. A change here needs a migration, and a new `REVISION`."""

import sqlalchemy as sa

REVISION = "0003"

metadata = sa.MetaData()

_Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")

# One row. Every erasure raises the epoch, and a write planned under an older one is refused.
meta = sa.Table("meta", metadata, sa.Column("epoch", sa.BigInteger, nullable=False))

# Content, stored once by hash. `refs` holds the hashes of the pieces that this one needs, end to end.
pieces = sa.Table(
    "pieces",
    metadata,
    sa.Column("seq", _Serial, primary_key=True),
    sa.Column("hash", sa.LargeBinary, nullable=False, unique=True),
    sa.Column("refs", sa.LargeBinary, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
)

# Pieces of erased records that have not been swept yet. A crash in between loses no erasure.
garbage = sa.Table("garbage", metadata, sa.Column("hash", sa.LargeBinary, primary_key=True))

# Erasures that are not finished. Once the rows are gone `target` is null, and only the files are left to scrub.
erasures = sa.Table(
    "erasures",
    metadata,
    sa.Column("seq", _Serial, primary_key=True),
    sa.Column("target", sa.LargeBinary),
    sqlite_autoincrement=True,
)

# One row for each call to a model. The columns from `status` on are filled in when it ends.
requests = sa.Table(
    "requests",
    metadata,
    sa.Column("seq", _Serial, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),  # chat, side, summary or refused
    sa.Column("format", sa.Text, nullable=False, server_default="chat"),  # the API that it was made to
    sa.Column("tenant", sa.Text, nullable=False),
    sa.Column("session", sa.Text, nullable=False),  # an id, or a display label
    sa.Column("user", sa.Text),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("policy", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("turn", sa.Integer, nullable=False),
    sa.Column("step", sa.Integer, nullable=False, server_default="0"),  # replies so far in its turn
    sa.Column("tokens_in", sa.Integer, nullable=False),
    sa.Column("tokens_sent", sa.Integer, nullable=False),
    sa.Column("tokens_fixed", sa.Integer, nullable=False),  # instructions and tools
    # The start that the conversation's previous request had too, as received and as sent: what a cache could serve.
    sa.Column("reused_in", sa.Integer, nullable=False),
    sa.Column("reused_sent", sa.Integer, nullable=False),
    sa.Column("budget", sa.Integer),
    sa.Column("window", sa.Integer),
    sa.Column("plan_ms", sa.Double, nullable=False),
    sa.Column("preview", sa.Text, nullable=False),  # the start of the newest message
    sa.Column("leaf", sa.LargeBinary, nullable=False),  # its node, within the tenant, session id and user
    sa.Column("manifest", sa.LargeBinary, nullable=False),
    sa.Column("status", sa.Integer),
    sa.Column("error", sa.Text),
    sa.Column("prompt_tokens", sa.Integer),
    sa.Column("cached_tokens", sa.Integer),
    sa.Column("cache_write_tokens", sa.Integer),
    sa.Column("completion_tokens", sa.Integer),
    sa.Column("first_token_ms", sa.Double),
    sa.Column("total_ms", sa.Double),
    sa.Column("reply", sa.LargeBinary),
    sa.Index("requests_by_session", "session", "tenant", "seq"),
    sa.Index("requests_by_leaf", "leaf"),
)

# The index for searching text: for a stretch of requests, hashes of their words. See fulltext.py.
postings = sa.Table(
    "postings",
    metadata,
    sa.Column("shard", sa.Integer, primary_key=True),
    sa.Column("segment", sa.BigInteger, primary_key=True),
    sa.Column("entries", sa.LargeBinary, nullable=False),
)

# Derived state, under a node of the hash tree. Rows are only ever inserted: the first insert of a generation wins.
states = sa.Table(
    "states",
    metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("generation", sa.Integer, primary_key=True),
    sa.Column("piece", sa.LargeBinary, nullable=False),
    sa.Column("request", sa.Text, nullable=False),  # whose manifest keeps the piece alive
    sqlite_with_rowid=False,
)

# What an application has set under a session id.
sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("tenant", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("user", sa.Text),
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("updated_at", sa.Double, nullable=False),
    sa.Column("document", sa.LargeBinary, nullable=False),
)

# The messages that make up profiles. Erasure leaves the key, so that a resent history is not remembered again.
memories = sa.Table(
    "memories",
    metadata,
    sa.Column("seq", _Serial, primary_key=True),
    sa.Column("key", sa.LargeBinary, nullable=False, unique=True),
    sa.Column("owner", sa.LargeBinary),  # a hash of the tenant and the user
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("request", sa.Text),
    sa.Column("session", sa.Text),
    sa.Column("role", sa.Text),
    sa.Column("text", sa.Text),
    sa.Index("memories_by_owner", "owner", "seq"),
)
