import pickle
from math import inf, nan

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay_async.config import (
    AdaptiveConfig,
    ComponentSpec,
    ConfigError,
    PluginConfig,
    ResponseCacheConfig,
    load_adaptive,
    validate,
)
from relay_async.errors import RelayError
from tests.config.support import cache, codes, diagnose, plugin

BAD_VALUES = [
    ("namespace", "missing_namespace", ["", " \t", None, 7]),
    ("ttl_seconds", "invalid_ttl", [0, -1, nan, inf, True, "60", None, 2**63, 10**5000]),
    ("bypass_rate", "invalid_bypass_rate", [-0.1, 1.1, nan, True, "0.5"]),
    ("key_strategy", "unsupported_key_strategy", ["semantic", "", None]),
    ("priority", "invalid_value", [1.5, True, "1"]),
    ("cache_nondeterministic", "invalid_value", ["true", "Sequence", 1, None]),
    ("header_allowlist", "invalid_value", ["x-tenant", None]),
    ("coalesce", "invalid_value", ["no", 0]),
    ("share_across_credentials", "invalid_value", ["false", 1]),
    ("mode", "invalid_value", ["recording", None]),
    ("mode", "mode_needs_backend", ["record", "replay"]),
    ("timeout_seconds", "invalid_value", [0, inf]),
    ("write_timeout_seconds", "invalid_value", [0, nan]),
    ("max_pending_bytes", "invalid_value", [0, 1.5, True]),
    ("replay_chars_per_second", "invalid_value", [0, -1, inf]),
    ("tools", "invalid_value", [True, []]),
]


@pytest.mark.parametrize(
    ("field", "code", "values"), BAD_VALUES, ids=[row[0] for row in BAD_VALUES]
)
def test_a_bad_value_is_constructed_and_then_reported(field, code, values):
    for value in values:
        section = ResponseCacheConfig(**{"namespace": "dev", field: value})
        config = PluginConfig(components=[ComponentSpec(AdaptiveConfig(response_cache=section))])
        [problem] = validate(config)["diagnostics"]
        assert problem.pop("message")
        assert problem == {
            "level": "error",
            "code": f"response_cache.{code}",
            "component": "response_cache",
            "field": field,
        }


def test_the_namespace_is_required_once_the_section_is_there():
    assert load_adaptive({}).response_cache is None
    report = validate(plugin({"response_cache": {}}))
    assert codes(report["diagnostics"]) == ["response_cache.missing_namespace"]


@pytest.mark.parametrize(
    "name",
    [
        "authorization",
        " Authorization ",
        "proxy-authorization",
        "X-API-Key",
        "api-key",
        "anthropic-api-key",
        "x-goog-api-key",
        "cookie",
        "set-cookie",
        "x-amz-security-token",
        "ocp-apim-subscription-key",
    ],
)
def test_auth_headers_cannot_be_keyed(name):
    [problem] = diagnose(header_allowlist=["x-tenant", name])
    assert problem["code"] == "response_cache.auth_header_allowlisted"
    assert problem["field"] == "header_allowlist[1]"


def test_headers_that_only_resemble_auth_headers_can():
    assert diagnose(header_allowlist=["x-author", "x-routing-key", "x-max-token"]) == []


@pytest.mark.parametrize("name", ["", "x-tenant ", "x-a,x-b", "x-tenant:"])
def test_a_name_that_no_header_can_have_is_an_error(name):
    assert codes(diagnose(header_allowlist=[name])) == ["response_cache.invalid_value"]


@pytest.mark.parametrize(
    "section", [{"key": 1}, {"long_ttl": "1h"}, {"skip_hosts": ["https://example.com"]}]
)
def test_bad_prompt_cache_values(section):
    report = validate(plugin({"prompt_cache": section}))
    assert codes(report["diagnostics"]) == ["prompt_cache.invalid_value"]


@pytest.mark.parametrize("version", [2, True, "1"])
def test_only_version_1_is_supported(version):
    report = validate({"version": version, **plugin({"version": version})})
    assert codes(report["diagnostics"]) == [
        "plugin.unsupported_config_version",
        "adaptive.unsupported_config_version",
    ]


@pytest.mark.parametrize(
    ("fields", "field", "meant"),
    [
        ({"ttl_secnds": 1}, "ttl_secnds", "ttl_seconds"),
        ({"ttlSeconds": 1}, "ttlSeconds", "ttl_seconds"),
        ({"ttl": None}, "ttl", "ttl_seconds"),
        ({"backend": {"knd": "redis"}}, "backend.knd", "kind"),
        ({"backend": {"config": {"maxbytes": 1}}}, "backend.config.maxbytes", "max_bytes"),
        ({"tools": {"classes": {"a": {"member": []}}}}, "tools.classes.a.member", "members"),
    ],
)
def test_a_misspelt_keyword_gets_a_suggestion(fields, field, meant):
    with pytest.raises(ConfigError, match=f"did you mean '{meant}'") as caught:
        load_adaptive(AdaptiveConfig(response_cache=ResponseCacheConfig(namespace="a", **fields)))
    [problem] = caught.value.diagnostics
    assert (problem["code"], problem["field"]) == ("adaptive.unknown_field", field)


def test_a_misspelt_attribute_is_reported_too():
    config = AdaptiveConfig()
    config.respons_cache = ResponseCacheConfig(namespace="dev")
    with pytest.raises(ConfigError, match="did you mean 'response_cache'"):
        load_adaptive(config)


def test_all_problems_come_together_one_to_a_line():
    fields = {
        "odd\nname": 1,
        "ttl_seconds": "soon",
        "mode": "replay",
        "backend": {"config": {"max_bytes": 0}},
        "tools": {"priority": None, "default": {"cacheable": True}},
    }
    with pytest.raises(ConfigError) as caught:
        load_adaptive({"response_cache": fields})
    failure = caught.value
    assert isinstance(failure, RelayError) and isinstance(failure, ValueError)
    assert len(failure.diagnostics) == 7
    for line, problem in zip(str(failure).splitlines(), failure.diagnostics, strict=True):
        assert problem["field"] in line and problem["code"] in line
    assert pickle.loads(pickle.dumps(failure)).diagnostics == failure.diagnostics


@pytest.mark.parametrize(
    "name",
    ["acg", "adaptive_hints", "agent_id", "policy", "state", "telemetry", "tool_parallelism"],
)
def test_a_nemo_section_is_warned_of_once(name, caplog):
    config = load_adaptive(load_adaptive({name: {"priority": 1}, **cache()}))
    assert config.to_dict() == cache()
    [record] = caplog.records
    assert (record.name, record.levelname) == ("relay_async", "WARNING")
    assert f"adaptive.{name}" in record.message


def test_an_empty_nemo_section_is_no_news():
    assert validate(plugin({"acg": None})) == {"diagnostics": []}


@pytest.mark.parametrize(
    ("document", "level", "code"),
    [
        ({"policy": {"unknown_field": "warn"}}, "warning", "unsupported_section"),
        ({"plugins": {"dynamic": []}}, "warning", "unsupported_section"),
        ({"components": [{"kind": "pricing", "config": {"a": 1}}]}, "warning", "unknown_component"),
        ({"components": [{"kind": "adaptve"}]}, "error", "unknown_component"),
        ({"components": [{"kind": "response_cache"}]}, "error", "unknown_component"),
        ({"components": [{"config": {}}]}, "error", "unknown_component"),
        ({"components": [{"kind": "adaptive"}] * 2}, "error", "duplicate_component"),
        ({"component": []}, "error", "unknown_field"),
        (plugin({}, enable=False), "error", "unknown_field"),
        (plugin({}, enabled="no"), "error", "invalid_value"),
        (plugin([]), "error", "invalid_value"),
        ({"components": {"kind": "adaptive"}}, "error", "invalid_value"),
        ({"components": ["adaptive"]}, "error", "invalid_value"),
        (None, "error", "invalid_value"),
    ],
)
def test_plugin_diagnostics(document, level, code):
    [problem] = validate(document)["diagnostics"]
    assert (problem["level"], problem["code"]) == (level, f"plugin.{code}")


def test_a_disabled_component_is_validated():
    report = validate(plugin(cache(ttl_seconds=0), enabled=False))
    assert codes(report["diagnostics"]) == ["response_cache.invalid_ttl"]


def test_a_document_that_contains_itself_is_an_ordinary_error():
    fields = {"namespace": "dev"}
    fields["tools"] = fields
    assert "adaptive.unknown_field" in codes(diagnose(**fields))


WORDS = st.sampled_from(
    [
        *ResponseCacheConfig.model_fields,
        *("kind", "config", "url", "path", "redis", "sqlite", "self", "*"),
        *("classes", "overrides", "default", "members", "cacheable"),
    ]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS | st.integers(), inner),
    max_leaves=8,
)


@given(JUNK)
def test_validate_reports_on_anything(junk):
    places = [
        cache(backend=junk),
        cache(backend={"kind": "redis", "config": junk}),
        cache(tools={"classes": {"a": junk}, "overrides": junk}),
        {"response_cache": junk},
        junk,
    ]
    for document in [junk, {"components": [junk]}, *map(plugin, places)]:
        for problem in validate(document)["diagnostics"]:
            assert all(text.isprintable() for text in problem.values())
