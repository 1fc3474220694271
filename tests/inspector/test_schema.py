import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect

from ctxfold.storage import migrate
from ctxfold.storage.database import epoch
from ctxfold.storage.opening import connect
from ctxfold.storage.tables import REVISION, metadata


@pytest.mark.both_databases
@pytest.mark.parametrize("build", [migrate.upgrade, migrate.run_migrations])
async def test_the_migrations_build_the_same_schema_as_a_first_start(db, build):
    def differences(connection):
        return compare_metadata(MigrationContext.configure(connection, opts={"compare_type": True}), metadata)

    def primary_keys(connection):  # which Alembic does not compare
        return {name: inspect(connection).get_pk_constraint(name)["constrained_columns"] for name in metadata.tables}

    async with connect(db, create=True) as database:
        await database.write(build)
        assert await database.read(differences) == []
        assert await database.read(primary_keys) == {
            n: t.primary_key.columns.keys() for n, t in metadata.tables.items()
        }
        assert await database.read(migrate.revision) == REVISION
        assert await database.read(epoch) == 0
