from pathlib import Path

import pytest

from relay_async.config import (
    AdaptiveConfig,
    BackendSpec,
    ComponentSpec,
    ConfigError,
    PluginConfig,
    Plugins,
    ResponseCacheConfig,
    default_path,
    read_plugins,
)
from tests.config.support import OwnStore, cache, codes, plugin

HEAD = '[[components]]\nkind = "adaptive"\n[components.config.response_cache]\n'
SQLITE = """
namespace = "café"
ttl_seconds = 60
priority = 1
backend = { kind = "sqlite", config = { path = "cache.db", max_bytes = 5 } }
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


@pytest.fixture
def file(tmp_path):
    return write(tmp_path / "plugins.toml", HEAD + SQLITE)


def in_code(**fields):
    adaptive = AdaptiveConfig(response_cache=ResponseCacheConfig(**fields))
    return PluginConfig(components=[ComponentSpec(adaptive)])


def section(*args, **kwargs):
    plugins = read_plugins(*args, **kwargs)
    assert plugins.diagnostics == []
    return plugins.adaptive.response_cache


def test_the_working_folder_is_not_searched(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    assert read_plugins() == Plugins(path=None, adaptive=None, enabled=False, diagnostics=[])


def test_the_path_beats_the_variable_which_beats_the_users_folder(file, tmp_path, monkeypatch):
    write(default_path(), HEAD + 'namespace = "user"')
    assert default_path().parts[-2:] == ("relay-async", "plugins.toml")
    monkeypatch.setenv("RELAY_ASYNC_CONFIG", "")
    assert (read_plugins().path, section().namespace) == (default_path(), "user")

    write(Path.home() / "named.toml", HEAD + 'namespace = "variable"')
    monkeypatch.setenv("RELAY_ASYNC_CONFIG", "~/named.toml")
    assert section().namespace == "variable"
    assert section(path=file).namespace == "café"


@pytest.mark.parametrize("form", [lambda config: config, PluginConfig.to_dict])
def test_code_wins_field_by_field_even_with_a_default_value(file, form):
    merged = section(form(in_code(ttl_seconds=3600)), path=file)
    assert (merged.namespace, merged.ttl_seconds, merged.priority) == ("café", 3600, 1)
    assert merged.backend.kind == "sqlite"


def test_the_same_backend_merges_options_and_another_replaces_them(file):
    same = section(in_code(backend=BackendSpec.sqlite(max_bytes=9)), path=file)
    assert same.backend.options() == {"path": file.parent / "cache.db", "max_bytes": 9}
    other = section(in_code(backend=BackendSpec.in_memory()), path=file)
    assert other.backend.config == {}


def test_an_own_backend_survives_merging(file):
    store = OwnStore()
    assert section(in_code(backend=store), path=file).backend is store


def test_defaults_lie_under_the_file(file):
    defaults = cache(ttl_seconds=1, cache_nondeterministic="sequence")
    merged = section(path=file, defaults=defaults)
    assert (merged.ttl_seconds, merged.cache_nondeterministic) == (60, "sequence")
    assert defaults == cache(ttl_seconds=1, cache_nondeterministic="sequence")
    alone = read_plugins(defaults=defaults)
    assert alone.enabled and alone.adaptive.to_dict() == defaults


def test_only_the_files_paths_are_relative_to_it(file, monkeypatch):
    monkeypatch.chdir(file.parent.parent)
    from_file = section(path=file.relative_to(Path.cwd()))
    assert from_file.backend.options()["path"] == file.parent / "cache.db"
    from_code = section(in_code(backend=BackendSpec.sqlite("other.db")), path=file)
    assert from_code.backend.options()["path"] == Path.cwd() / "other.db"
    write(file, HEAD + SQLITE.replace("cache.db", "~/cache.db"))
    assert section(path=file).backend.options()["path"] == Path.home() / "cache.db"


def test_a_file_switches_the_component_off_unless_code_says_otherwise(file):
    write(file, HEAD.replace("kind", "enabled = false\nkind") + SQLITE)
    plugins = read_plugins(in_code(), path=file)
    assert not plugins.enabled and plugins.adaptive is not None
    assert read_plugins(plugin({}, enabled=True), path=file).enabled


def test_a_nemo_relay_file_loads_with_warnings(file, caplog):
    extras = """
[components.config.acg]
provider = "anthropic"
[[components]]
kind = "observability"
config = { version = 3, atof = { enabled = true } }
[policy]
unknown_field = "warn"
"""
    plugins = read_plugins(path=write(file, HEAD + SQLITE + extras))
    plugins.raise_for_errors()
    assert plugins.adaptive.response_cache.namespace == "café"
    assert [record.levelname for record in caplog.records] == ["WARNING"] * 3


def test_an_invalid_file_gives_no_configuration(file):
    plugins = read_plugins(path=write(file, HEAD + "ttl_seconds = 0"))
    assert plugins.adaptive is None
    with pytest.raises(ConfigError, match=r"missing_namespace\]\n.*invalid_ttl"):
        plugins.raise_for_errors()


def test_a_byte_order_mark_and_crlf_change_nothing(file):
    clean = read_plugins(path=file)
    file.write_text(HEAD + SQLITE, encoding="utf-8-sig", newline="\r\n")
    assert read_plugins(path=file) == clean


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (Path.mkdir, "Is a directory"),
        (lambda path: write(path, "version = 1\nkind adaptive"), "not valid TOML.*line 2"),
        (lambda path: write(path, "a = " + "[" * 5000), "not valid TOML"),
        (lambda path: path.write_text(HEAD, encoding="utf-16"), "save it as UTF-8"),
        (lambda path: write(path, "#" * 1_000_001), "longer than 1,000,000"),
    ],
)
def test_an_unreadable_file_is_one_line_with_its_name_and_the_cause(tmp_path, make, cause):
    path = tmp_path / "named.toml"
    make(path)
    plugins = read_plugins(in_code(namespace="dev"), path=path)
    assert (plugins.path, plugins.adaptive) == (path, None)
    assert codes(plugins.diagnostics) == ["plugin.unreadable_file"]
    with pytest.raises(ConfigError, match=rf"\A.*named\.toml.*{cause}.*\Z"):
        plugins.raise_for_errors()
