import pytest

from tests.formats.strict import StrictModel


@pytest.fixture(autouse=True)
def model(upstream):
    upstream.model = StrictModel()
    return upstream.model
