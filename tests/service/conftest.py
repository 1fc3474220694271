import pytest

from ctxfold.proxy.audit.logged import Reader
from ctxfold.proxy.audit.replay import check
from ctxfold.storage.records import Record


@pytest.fixture
async def serve(start):
    """Like `start`. Afterwards, whatever the test has changed, every prompt left in the log must replay."""
    proxies = []

    async def serving(**settings):
        proxies.append(await start(**settings))
        return proxies[-1]

    yield serving
    reader = Reader()
    for record in await proxies[0].records() if proxies else ():
        assert isinstance(record, Record), record
        assert check(record, reader).outcome != "different", record.row


@pytest.fixture
def policy_file(tmp_path):
    def write(text):
        (path := tmp_path / "policy.yaml").write_text(text)
        return str(path)

    return write
