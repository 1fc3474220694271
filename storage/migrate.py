"""Bringing a database to the current schema."""

from importlib.resources import files

import sqlalchemy as sa

from ctxfold.storage.tables import REVISION, meta, metadata

_LOCK = 0x63747866  # any number that all replicas agree on
_VERSION = sa.Table("alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))


class UnknownSchema(Exception):
    pass


def revision(connection: sa.Connection) -> str | None:
    """None for an empty database. Raises `UnknownSchema` for one that this version cannot read."""
    if not sa.inspect(connection).has_table(_VERSION.name):
        return None
    found: str | None = connection.scalar(sa.select(_VERSION))
    if found and not (found.isdigit() and found <= REVISION):
        raise UnknownSchema(
            f"its schema ({found}) is from a newer ctxfold or another program; this one reads {REVISION}"
        )
    return found


def upgrade(connection: sa.Connection) -> None:
    """Runs in a write transaction, so of several first starts one migrates and the others wait for it."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK)))
    if revision(connection):  # asked again, since whoever held the lock before may have been newer
        run_migrations(connection)
    else:
        _create(connection)


def run_migrations(connection: sa.Connection) -> None:
    # Imported only here: it takes 10 MB and a fifth of a second, and most starts have nothing to migrate.
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(files("ctxfold.storage") / "migrations").replace("%", "%%"))
    command.upgrade(settings, "head")


def _create(connection: sa.Connection) -> None:
    metadata.create_all(connection, checkfirst=False)
    connection.execute(meta.insert().values(epoch=0))
    _VERSION.create(connection, checkfirst=True)
    connection.execute(_VERSION.insert().values(version_num=REVISION))
