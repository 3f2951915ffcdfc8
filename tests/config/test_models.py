import json
import subprocess
import sys
from pathlib import Path
from types import MappingProxyType

import pytest

from relay_async.config import (
    AdaptiveConfig,
    BackendSpec,
    ComponentSpec,
    PluginConfig,
    PromptCacheConfig,
    ResponseCacheConfig,
    ToolCacheConfig,
    ToolClass,
    ToolOverride,
    load_adaptive,
    validate,
)
from tests.config.support import cache

DEFAULTS = {
    AdaptiveConfig: {"version": 1, "response_cache": None, "prompt_cache": None},
    ResponseCacheConfig: {
        "namespace": "",
        "ttl_seconds": 3600,
        "priority": 50,
        "bypass_rate": 0.0,
        "cache_nondeterministic": False,
        "key_strategy": "exact_request",
        "header_allowlist": [],
        "coalesce": True,
        "share_across_credentials": False,
        "mode": "cache",
        "timeout_seconds": 0.25,
        "write_timeout_seconds": 2.0,
        "max_pending_bytes": 64 * 1024 * 1024,
        "replay_chars_per_second": None,
        "backend": BackendSpec(),
        "tools": None,
    },
    BackendSpec: {"kind": "in_memory", "config": {}},
    ToolCacheConfig: {
        "enabled": False,
        "priority": 100,
        "cache_errors": False,
        "default": ToolClass(),
        "classes": {},
        "overrides": {},
    },
    ToolClass: {
        "cacheable": False,
        "ttl_seconds": None,
        "bypass_rate": None,
        "tool_version": None,
        "arg_skip": [],
        "members": [],
    },
    ToolOverride: dict.fromkeys(
        ["cacheable", "ttl_seconds", "bypass_rate", "tool_version", "arg_skip"]
    ),
    PromptCacheConfig: {"key": None, "long_ttl": False, "skip_hosts": []},
    PluginConfig: {"version": 1, "components": []},
}

EVERYTHING = {
    "version": 1,
    "prompt_cache": {"key": "chat-1", "long_ttl": True, "skip_hosts": ["llm.example.com"]},
    "response_cache": {
        "namespace": "dev",
        "ttl_seconds": 0.5,
        "priority": -3,
        "bypass_rate": 1,
        "cache_nondeterministic": "sequence",
        "key_strategy": "exact_request",
        "header_allowlist": ["X-Tenant"],
        "coalesce": False,
        "share_across_credentials": True,
        "mode": "record",
        "timeout_seconds": 1,
        "write_timeout_seconds": 5,
        "max_pending_bytes": 1000,
        "replay_chars_per_second": 80,
        "backend": {"kind": "directory", "config": {"path": "recordings"}},
        "tools": {
            "enabled": True,
            "priority": 7,
            "cache_errors": True,
            "default": {"ttl_seconds": 9},
            "classes": {"docs": {"cacheable": True, "members": ["docs_*"], "arg_skip": ["id"]}},
            "overrides": {"docs_search": {"tool_version": "v2", "arg_skip": []}},
        },
    },
}


@pytest.mark.parametrize("model", DEFAULTS)
def test_defaults(model):
    assert dict(model()) == DEFAULTS[model]


def test_every_field_round_trips():
    config = load_adaptive(EVERYTHING)
    assert json.loads(json.dumps(config.to_dict())) == EVERYTHING
    assert load_adaptive(config) == config == AdaptiveConfig(**EVERYTHING)


def test_nested_dicts_become_models():
    tools = AdaptiveConfig(**EVERYTHING).response_cache.tools
    assert tools.overrides == {"docs_search": ToolOverride(tool_version="v2", arg_skip=[])}


def test_any_mapping_sequence_or_path_will_do():
    backend = BackendSpec.sqlite(Path("a.db"))
    config = load_adaptive(MappingProxyType(cache(header_allowlist=("x-a",), backend=backend)))
    assert config.to_dict() == cache(
        header_allowlist=["x-a"], backend={"kind": "sqlite", "config": {"path": "a.db"}}
    )


def test_a_document_holds_what_was_set_even_to_its_default():
    config = ResponseCacheConfig(namespace="dev", ttl_seconds=3600)
    assert config.to_dict() == {"namespace": "dev", "ttl_seconds": 3600}


def test_later_edits_count_as_set():
    config = ResponseCacheConfig()
    config.priority = 50
    config.header_allowlist.append("x-tenant")
    config.backend.config["max_bytes"] = 5
    assert config.to_dict() == {
        "priority": 50,
        "header_allowlist": ["x-tenant"],
        "backend": {"config": {"max_bytes": 5}},
    }


def test_loading_copies():
    config = AdaptiveConfig(**cache(header_allowlist=["x-a"]))
    loaded = load_adaptive(config)
    config.response_cache.header_allowlist.append("authorization")
    assert loaded.response_cache.header_allowlist == ["x-a"]


def test_a_component_takes_its_config_by_position():
    config = PluginConfig(components=[ComponentSpec(AdaptiveConfig(**cache()), enabled=False)])
    document = {"components": [{"kind": "adaptive", "enabled": False, "config": cache()}]}
    assert config.to_dict() == document
    assert PluginConfig(**document) == config
    assert validate(config) == {"diagnostics": []}


def test_loading_imports_nothing_that_only_files_and_mistakes_need():
    script = (
        "import sys; from relay_async.config import load_adaptive;"
        f"load_adaptive({cache()});"
        "print({'tomllib', 'platformdirs', 'difflib', 'redis'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
