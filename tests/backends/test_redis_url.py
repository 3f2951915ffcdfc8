import traceback
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay_async.backends.redis_url import parse_redis_url


@pytest.mark.parametrize(
    ("url", "layout", "addresses", "tls", "options"),
    [
        (" REDIS://cache/\n", "server", [("cache", 6379)], False, {"db": 0}),
        ("rediss://[::1]:7/3", "server", [("::1", 7)], True, {"db": 3}),
        ("redis://h?db=2&socket_timeout=60", "server", [("h", 6379)], False, {"db": 2}),
        ("unix:///a%20b/r.sock?db=1", "server", [("/a b/r.sock", None)], False, {"db": 1}),
        (
            "rediss+cluster://u:p@s:s@a:1,b?ssl_check_hostname=False&ssl_cert_reqs=CERT_NONE",
            "cluster",
            [("a", 1), ("b", 6379)],
            True,
            {"db": 0, "username": "u", "password": "p@s:s"}
            | {"ssl_check_hostname": False, "ssl_cert_reqs": "none"},
        ),
    ],
)
def test_forms(url, layout, addresses, tls, options):
    parsed = parse_redis_url(url)
    assert (parsed.layout, list(parsed.addresses), parsed.tls) == (layout, addresses, tls)
    assert parsed.options == options


def test_sentinels_have_their_own_credentials():
    url = parse_redis_url("redis+sentinel://:data@a,b:2/main/4?sentinel_password=x+y")
    assert (url.addresses, url.service) == ((("a", 26379), ("b", 2)), "main")
    assert url.options == {"password": "data", "db": 4}
    assert url.sentinel_options == {"password": "x+y"}
    assert "data" not in repr(url) and "x+y" not in repr(url)


@given(st.text(min_size=1))
def test_any_password_can_be_written(password):
    assert parse_redis_url(f"redis://:{quote(password, '')}@h").options["password"] == password


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://:hunter2@h", "must start with"),
        ("redis://:hunter2@", "host or port"),
        ("redis://:hunter2@h:99999", "host or port"),
        ("redis://:hunter2/x@h", "percent-encoded"),
        ("redis://u:1/hunter2@h", "percent-encoded"),
        ("redis://u:1#hunter2@h", "percent-encoded"),
        ("redis://u:1?hunter2@h", "unknown option"),
        ("redis://:hunter2@h?ssl_ca_certs=ca.pem", "unknown option"),
        ("rediss://:hunter2@h?ssl_cert_reqs=maybe", "ssl_cert_reqs"),
        ("redis://:hunter2@a,b", "several hosts"),
        ("redis+cluster://:hunter2@a/1", "only database 0"),
        ("redis+sentinel://:hunter2@a", "service name"),
        ("redis+sentinel://u:1/hunter2@h", "percent-encoded"),
        ("unix://:hunter2@redis.sock", "absolute path"),
        ("unix://:/hunter2@/redis.sock", "absolute path"),
    ],
)
def test_a_malformed_url_is_refused_without_its_password(url, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        parse_redis_url(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
