import pytest

from tests.http.support import GatewaySide


@pytest.fixture
async def side(upstream):
    side = GatewaySide(upstream)
    side.start()
    yield side
    await side.stop()
