import pytest


@pytest.fixture(autouse=True)
def workplace(upstream, tmp_path, monkeypatch):
    """An empty working folder, and SDK variables that all lead to the loopback upstream."""
    monkeypatch.chdir(tmp_path)
    upstream.export(monkeypatch)
