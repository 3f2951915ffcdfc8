import pytest

from tests.http.support import Side
from tests.upstream import Upstream


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture(params=["async", "sync"])
async def side(request, upstream):
    side = Side(request.param == "async", upstream)
    side.start()
    yield side
    await side.stop()
