"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    serial, blob = sa.BigInteger().with_variant(sa.Integer, "sqlite"), sa.LargeBinary

    def required(kind: type[sa.types.TypeEngine], *names: str) -> list[sa.Column]:  # type: ignore[type-arg]
        return [sa.Column(name, kind, nullable=False) for name in names]

    def optional(kind: type[sa.types.TypeEngine], *names: str) -> list[sa.Column]:  # type: ignore[type-arg]
        return [sa.Column(name, kind) for name in names]

    op.bulk_insert(op.create_table("meta", *required(sa.BigInteger, "epoch")), [{"epoch": 0}])
    op.create_table(
        "pieces",
        sa.Column("seq", serial, primary_key=True),
        *required(blob, "hash", "refs", "body"),
        sa.UniqueConstraint("hash"),
    )
    op.create_table("garbage", sa.Column("hash", blob, primary_key=True))
    op.create_table(
        "requests",
        sa.Column("seq", serial, primary_key=True),
        *required(sa.Text, "id", "kind", "tenant", "session", "model", "policy", "action"),
        *required(sa.Double, "at", "plan_ms"),
        *required(
            sa.Integer, "attempt", "turn", "tokens_in", "tokens_sent", "tokens_fixed", "reused_in", "reused_sent"
        ),
        *optional(sa.Integer, "budget", "window", "status"),
        *optional(sa.Integer, "prompt_tokens", "cached_tokens", "cache_write_tokens", "completion_tokens"),
        *optional(sa.Double, "first_token_ms", "total_ms"),
        *optional(sa.Text, "user", "error"),
        *required(blob, "leaf", "manifest"),
        *optional(blob, "reply"),
        *required(sa.Text, "preview"),
        sa.UniqueConstraint("id"),
    )
    op.create_index("requests_by_session", "requests", ["session", "tenant", "seq"])
    op.create_index("requests_by_leaf", "requests", ["leaf"])
    op.create_table(
        "states",
        sa.Column("key", blob, primary_key=True),
        sa.Column("generation", sa.Integer, primary_key=True),
        *required(blob, "piece"),
        *required(sa.Text, "request"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "sessions",
        sa.Column("tenant", sa.Text, primary_key=True),
        sa.Column("id", sa.Text, primary_key=True),
        *optional(sa.Text, "user"),
        *required(sa.Integer, "version"),
        *required(sa.Double, "updated_at"),
        *required(blob, "document"),
    )
    op.create_table(
        "memories",
        sa.Column("seq", serial, primary_key=True),
        *required(blob, "key"),
        *optional(blob, "owner"),
        *required(sa.Double, "at"),
        *optional(sa.Text, "request", "session", "role", "text"),
        sa.UniqueConstraint("key"),
    )
    op.create_index("memories_by_owner", "memories", ["owner", "seq"])
