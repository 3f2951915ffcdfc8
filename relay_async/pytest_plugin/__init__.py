"""The pytest plugin: each test that asks for it replays, or records, a folder of its own.

pytest loads this in every project that has relay-async installed, so the rest of the package is
imported only once a test needs it.
"""

from collections.abc import Generator
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Any

import pytest

from relay_async.pytest_plugin.folders import Folders
from relay_async.pytest_plugin.summary import Summary

if TYPE_CHECKING:
    from relay_async.pytest_plugin.fixture import Relay

_FOLDERS = pytest.StashKey[Folders]()
_SUMMARY = pytest.StashKey[Summary]()
_RELAY = pytest.StashKey["Relay"]()
_CLEANUP = pytest.StashKey[ExitStack]()
_STOPPED_SHORT = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("relay-async")
    group.addoption(
        "--relay-record",
        action="store_true",
        help="make and record the LLM calls that have no recording, instead of failing",
    )
    group.addoption(
        "--relay-prune", action="store_true", help="delete the recordings that were not used"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "relay(**settings): replay the test's LLM calls from its own recordings. "
        "The settings are fields of relay-async's response_cache.",
    )
    config.stash[_FOLDERS] = folders = Folders()
    config.stash[_SUMMARY] = summary = Summary(config, folders)
    config.pluginmanager.register(folders)
    config.pluginmanager.register(summary)


@pytest.fixture
def relay(request: pytest.FixtureRequest) -> "Relay":
    """Replays this test's LLM calls from its own recordings, or records with --relay-record."""
    return _relay_of(request.node)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None]:
    """Starts before any fixture, so that not even one of a wider scope can go live."""
    fixtures = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    has_fixture = any(each.func.__module__ == __name__ for each in fixtures.get("relay", ()))
    if has_fixture or item.get_closest_marker("relay"):
        _relay_of(item)
    return (yield)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None]:
    with item.stash.get(_CLEANUP, nullcontext()):
        return (yield)


def _relay_of(item: pytest.Item) -> "Relay":
    from relay_async.pytest_plugin.fixture import Relay
    from relay_async.pytest_plugin.interception import intercepting

    if _RELAY not in item.stash:
        folder = item.config.stash[_FOLDERS].claim(item)
        is_recording = item.config.getoption("relay_record")
        relay = Relay(folder, "record" if is_recording else "replay", _settings(item))
        item.stash[_RELAY], item.stash[_CLEANUP] = relay, (cleanup := ExitStack())
        cleanup.callback(relay.close)
        cleanup.enter_context(intercepting(relay))
    return item.stash[_RELAY]


def _settings(item: pytest.Item) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for marker in item.iter_markers("relay"):  # The closest comes first.
        if marker.args or not marker.kwargs.keys().isdisjoint({"mode", "backend", "namespace"}):
            pytest.fail(
                "The relay marker takes response_cache fields by keyword, "
                "except mode, backend and namespace",
                pytrace=False,
            )
        settings = {**marker.kwargs, **settings}
    return settings


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Has the last word, so that neither a skip nor an xfail can hide a miss."""
    report = yield
    if (relay := item.stash.get(_RELAY, None)) is None:
        return report
    if message := relay.take_failures():
        if report.failed:
            report.sections.append(("relay-async", message))
        else:
            report.outcome, report.longrepr = "failed", message
            vars(report).pop("wasxfail", None)
    # Only a test that ran to its end shows which recordings it needs.
    if not report.passed:
        item.stash[_STOPPED_SHORT] = True
    if report.when == "teardown":
        del item.stash[_RELAY]
        ran = not item.stash.get(_STOPPED_SHORT, False) and not item.config.option.setuponly
        item.config.stash[_SUMMARY].add(item, relay.unused() if ran else [], relay.unrecorded())
    return report
