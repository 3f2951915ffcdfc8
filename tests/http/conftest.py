import pytest

from tests.http.support import GatewaySide, Side


@pytest.fixture(params=["async", "sync", "gateway"])
def kind(request):
    return request.param


@pytest.fixture
async def side(kind, upstream):
    side = GatewaySide(upstream) if kind == "gateway" else Side(kind == "async", upstream)
    side.start()
    yield side
    await side.stop()
