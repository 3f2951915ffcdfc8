import traceback
from pathlib import Path

import pytest

from relay_async.config import (
    AdaptiveConfig,
    BackendSpec,
    ComponentSpec,
    ConfigError,
    PluginConfig,
    load_adaptive,
)
from tests.config.support import OwnStore, cache, codes, diagnose

URL = "redis://127.0.0.1:6379/0"


def redis(**options):
    return {"kind": "redis", "config": options}


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        (BackendSpec.in_memory(), {"max_bytes": 256 * 1024**2}),
        (BackendSpec.in_memory(max_bytes=1), {"max_bytes": 1}),
        (BackendSpec.sqlite(), {"path": None, "max_bytes": 1024**3}),
        (BackendSpec.sqlite("/a.db", max_bytes=5), {"path": Path("/a.db"), "max_bytes": 5}),
        (BackendSpec.directory(Path("/tapes")), {"path": Path("/tapes")}),
        (BackendSpec.redis(URL), {"url": URL, "key_prefix": "nemo_relay:"}),
        (BackendSpec.redis(URL, key_prefix=""), {"url": URL, "key_prefix": ""}),
        (BackendSpec(**redis(url=URL)), {"url": URL, "key_prefix": "nemo-relay:llm-cache:"}),
    ],
)
def test_options(spec, options):
    assert spec.options() == options


def test_paths_are_expanded_and_made_absolute():
    assert BackendSpec.directory("~/tapes").options() == {"path": Path.home() / "tapes"}
    assert BackendSpec.directory("tapes").options() == {"path": Path.cwd() / "tapes"}


@pytest.mark.parametrize(
    ("backend", "code"),
    [
        ({"kind": "memcached"}, "unknown_backend"),
        ({"kind": None}, "unknown_backend"),
        ("sqlite", "unknown_backend"),
        (object(), "unknown_backend"),
        (OwnStore, "unknown_backend"),
        ({"config": {"max_bytes": 0}}, "invalid_backend_option"),
        ({"config": {"max_bytes": 1.0}}, "invalid_backend_option"),
        ({"config": {"max_bytes": "1"}}, "invalid_backend_option"),
        ({"config": {"max_bytes": True}}, "invalid_backend_option"),
        ({"config": []}, "invalid_backend_option"),
        ({"kind": "sqlite", "config": {"path": ""}}, "invalid_backend_option"),
        ({"kind": "directory"}, "invalid_backend_option"),
        (redis(), "missing_redis_url"),
        (redis(url=" "), "missing_redis_url"),
        (redis(url=6379), "missing_redis_url"),
        (redis(url="http://127.0.0.1"), "invalid_backend_option"),
        (redis(url="127.0.0.1:6379"), "invalid_backend_option"),
        (redis(url="redis://127.0.0.1:port"), "invalid_backend_option"),
        (redis(url=URL, key_prefix=1), "invalid_backend_option"),
    ],
)
def test_bad_backends(backend, code):
    assert codes(diagnose(backend=backend)) == [f"response_cache.{code}"]


def test_a_misspelt_kind_gets_a_suggestion():
    with pytest.raises(ConfigError, match="did you mean 'in_memory'"):
        BackendSpec(kind="memory").options()


def test_a_bad_backend_is_not_also_blamed_for_being_in_memory():
    assert codes(diagnose(backend="directory", mode="record")) == ["response_cache.unknown_backend"]


@pytest.mark.parametrize(
    "url",
    [
        "redis://localhost",
        "rediss://user:p%2Fw@[::1]:6380/2?ssl_cert_reqs=required",
        "redis://localhost?password=a@b",
        "unix://:pw@/run/redis.sock?db=1",
        "redis+cluster://127.0.0.1:7000,127.0.0.1:7001",
        "rediss+cluster://127.0.0.1:7000",
        "redis+sentinel://:pw@127.0.0.1:26379,127.0.0.1:26380/main/0",
        "rediss+sentinel://127.0.0.1/main",
    ],
)
def test_redis_urls(url):
    assert BackendSpec.redis(url).options()["url"] == url


def test_variables_are_expanded_in_the_options_only(monkeypatch):
    monkeypatch.setenv("CACHE_PASSWORD", "pw")
    monkeypatch.setenv("CACHE_URL", URL)
    spec = BackendSpec.redis("redis://:${CACHE_PASSWORD}@localhost")
    assert spec.options()["url"] == "redis://:pw@localhost"
    assert load_adaptive(cache(backend=spec)).response_cache.backend == spec
    assert BackendSpec.redis("${CACHE_URL}").options()["url"] == URL


def test_an_unset_variable_is_named():
    [problem] = diagnose(backend=redis(url="redis://:${NO_SUCH_PASSWORD}@localhost"))
    assert "NO_SUCH_PASSWORD" in problem["message"]


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@localhost",
        "redis://user:hunter2/x@localhost",
        "redis://user:x@hunter2#@localhost:port",
        "redis://localhost?password=x@hunter2",
        "http://:hunter2@localhost",
        "user:hunter2@localhost",
        "redis://:hunter2@${NO_SUCH_HOST}",
    ],
)
def test_a_password_is_never_shown_wherever_its_url_was_put(url):
    for fields in [
        {"backend": redis(url=url)},
        {"backend": redis(url=url.encode())},
        {"backend": redis(url=[url])},
        {"backend": redis(uri=url)},
        {"backend": redis(url=URL, password="hunter2")},
        {"backend": {"kind": "redis", "url": url}},
        {"backend": {"kind": "redis", "config": url}},
        {"backend": {"kind": url}},
        {"backend": url},
        {"bakend": redis(url=url)},
    ]:
        config = AdaptiveConfig(**cache(ttl_seconds=0, **fields))
        with pytest.raises(ConfigError) as caught:
            load_adaptive(config)
        failure = caught.value
        assert failure.__context__ is None
        shown = [PluginConfig(components=[ComponentSpec(config)]), str(config), failure]
        assert "hunter2" not in repr([*shown, traceback.format_exception(failure)])


def test_an_own_backend_is_kept_by_identity():
    store = OwnStore()
    config = AdaptiveConfig(**cache(backend=store, mode="record"))
    assert config.to_dict()["response_cache"]["backend"] is store
    assert load_adaptive(config).response_cache.backend is store
