"""Bringing a database to the current schema."""

from importlib.resources import files

import sqlalchemy as sa

from ctxfold.storage.tables import REVISION

_LOCK = 0x63747866  # any number that all replicas agree on


class UnknownSchema(Exception):
    pass


def revision(connection: sa.Connection) -> str | None:
    """None for an empty database. Raises `UnknownSchema` for one that this version cannot read."""
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    found: str | None = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if found and not (found.isdigit() and found <= REVISION):
        raise UnknownSchema(
            f"its schema ({found}) is from a newer ctxfold or another program; this one reads {REVISION}"
        )
    return found


def upgrade(connection: sa.Connection) -> None:
    """Runs in a write transaction, so of several first starts one migrates and the others wait for it."""
    # Imported here because it is slow to import, and most starts have nothing to migrate.
    from alembic import command, config

    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK)))
    revision(connection)  # whoever held the lock before may have been newer
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(files("ctxfold.storage") / "migrations").replace("%", "%%"))
    command.upgrade(settings, "head")
