"""The pytest plugin: each test that asks for it replays, or records, a folder of its own.

pytest loads this in every project that has relay-async installed, so the rest of the package is
imported only once a test needs it.
"""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from relay_async.pytest_plugin.folders import Folders
from relay_async.pytest_plugin.summary import Summary

if TYPE_CHECKING:
    from relay_async.pytest_plugin.fixture import Relay

_FOLDERS = pytest.StashKey[Folders]()
_SUMMARY = pytest.StashKey[Summary]()
_RELAY = pytest.StashKey["Relay"]()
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
def relay(_relay_recordings: "Relay") -> "Relay":
    """Replays this test's LLM calls from its own recordings, or records with --relay-record."""
    return _relay_recordings


@pytest.fixture(autouse=True)
def _relay_marker(request: pytest.FixtureRequest) -> None:
    """Autouse, so that the calls of a marked test's other fixtures are replayed too."""
    if request.node.get_closest_marker("relay"):
        request.getfixturevalue("_relay_recordings")


@pytest.fixture
def _relay_recordings(request: pytest.FixtureRequest) -> Iterator["Relay"]:
    """Apart from `relay`, so that the marker works where a project has a fixture of that name."""
    from relay_async.pytest_plugin.fixture import Relay
    from relay_async.pytest_plugin.interception import intercepting

    item = request.node
    folder = request.config.stash[_FOLDERS].claim(item)
    is_recording = request.config.getoption("relay_record")
    item.stash[_RELAY] = relay = Relay(
        folder, "record" if is_recording else "replay", _settings(item)
    )
    try:
        with intercepting(relay):
            yield relay
    finally:
        relay.close()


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
