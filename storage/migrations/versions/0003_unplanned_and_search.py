"""The action that was called "failed"."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.execute("UPDATE requests SET action = 'unplanned' WHERE action = 'failed'")
