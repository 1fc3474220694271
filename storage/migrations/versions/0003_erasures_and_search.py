"""Unfinished erasures, the search index, each request's step, and a new name for the action "failed"."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.execute("UPDATE requests SET action = 'unplanned' WHERE action = 'failed'")
    serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "erasures",
        sa.Column("seq", serial, primary_key=True),
        sa.Column("target", sa.LargeBinary),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "postings",
        sa.Column("shard", sa.Integer, primary_key=True),
        sa.Column("segment", sa.BigInteger, primary_key=True),
        sa.Column("entries", sa.LargeBinary, nullable=False),
    )
    op.add_column("requests", sa.Column("step", sa.Integer, nullable=False, server_default="0"))
