import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect

from ctxfold.storage import migrate
from ctxfold.storage.tables import REVISION, metadata


@pytest.mark.both_databases
async def test_the_migrations_build_the_schema_that_the_code_uses(database):
    def differences(connection):
        return compare_metadata(MigrationContext.configure(connection, opts={"compare_type": True}), metadata)

    def primary_keys(connection):  # which Alembic does not compare
        return {name: inspect(connection).get_pk_constraint(name)["constrained_columns"] for name in metadata.tables}

    assert await database.read(differences) == []
    assert await database.read(primary_keys) == {n: t.primary_key.columns.keys() for n, t in metadata.tables.items()}
    assert await database.read(migrate.revision) == REVISION
