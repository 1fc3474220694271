from contextlib import AsyncExitStack

import pytest

from ctxfold.storage.opening import open_database
from tests.support.postgres import Postgres
from tests.support.proxies import as_process, in_process
from tests.support.upstream import serving_upstream


@pytest.fixture
async def upstream():
    async with serving_upstream() as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture
def db(request, tmp_path):
    """SQLite, or each database in turn for a test that is marked `both_databases`."""
    if getattr(request, "param", "sqlite") == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return str(tmp_path / "ctxfold.db")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_databases"):
        # To keep `make test` short, it runs only the end-to-end tests on PostgreSQL as well.
        marks = () if metafunc.definition.path.name == "test_end_to_end.py" else pytest.mark.soak
        metafunc.parametrize("db", ["sqlite", pytest.param("postgresql", marks=marks)], indirect=True)


@pytest.fixture
async def start(upstream, db):
    """`await start(budget=2000)` serves in this process. Each call adds a replica on the same database."""
    async with AsyncExitStack() as stack:
        yield lambda db=db, **settings: stack.enter_async_context(in_process(upstream.url, db, **settings))


@pytest.fixture
async def launch(upstream, db):
    """`await launch("--budget", 2000)` runs `ctxfold serve`."""
    async with AsyncExitStack() as stack:
        yield lambda *flags, **options: stack.enter_async_context(as_process(upstream.url, db, *flags, **options))


@pytest.fixture
async def database(db):
    async with open_database(db, create=True) as opened:
        yield opened
