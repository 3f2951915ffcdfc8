import pytest
from hypothesis import HealthCheck, settings

from tests.upstream import Upstream

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """Keeps the developer's own configuration and cache out of the tests."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    monkeypatch.delenv("RELAY_ASYNC_CONFIG", raising=False)


@pytest.fixture
def upstream(monkeypatch):
    """A provider on loopback, which no proxy stands in front of."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with Upstream() as upstream:
        yield upstream
