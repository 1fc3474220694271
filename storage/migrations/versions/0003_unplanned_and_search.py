"""The action that was called "failed"."""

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
