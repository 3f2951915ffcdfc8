"""Where each test's recordings live, and which folders no longer have a test."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from pathlib import Path

import pytest

ROOT_NAME = "recordings"
NAMESPACE = "pytest"
"""Not the command line's, so that neither prunes the other's files."""

_MAX_NAME_CHARS = 48
# Windows reserves no name that has an underscore.
_PLAIN_NAME = re.compile(rf"(?=.*_)[a-z0-9_]{{1,{_MAX_NAME_CHARS}}}")


def folder_name(*names: str) -> str:
    """One path segment that no other names give, even where the file system ignores case."""
    if len(names) == 1 and _PLAIN_NAME.fullmatch(names[0]):
        return names[0]
    readable = "-".join(re.findall("[A-Za-z0-9_]+", " ".join(names)))[:_MAX_NAME_CHARS]
    digest = sha256(ascii(names).encode()).hexdigest()[:12]
    return f"{readable.rstrip('-') or 'test'}-{digest}"


def folder_of(item: pytest.Item) -> Path:
    # Not the node ID, which depends on pytest's root folder and on xdist's groups.
    inside = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return _module_folder(item.path) / folder_name(*inside, item.name)


def _module_folder(file: Path) -> Path:
    return file.parent / ROOT_NAME / folder_name(file.name.removesuffix(".py"))


class Folders:
    """Knows every collected test, the deselected ones too."""

    def __init__(self) -> None:
        self._items: defaultdict[Path, list[pytest.Item]] = defaultdict(list)
        self._lost_a_class = False

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._items[item.path].append(item)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._lost_a_class |= not report.passed and "::" in report.nodeid

    def claim(self, item: pytest.Item) -> Path:
        """A test's folder. Stacked parameters such as `a-b`, `c` and `a`, `b-c` can share an ID."""
        if len(self._cases.get(_identity(item), ())) > 1:
            message = f"Several tests are named {item.name!r}, so they would share recordings"
            pytest.fail(f"{message}: give their parameters distinct ids", pytrace=False)
        return folder_of(item)

    def orphans(self, config: pytest.Config) -> Iterator[Path]:
        """The folders of tests that were renamed or deleted, as far as this run can tell."""
        by_name = any("::" in argument for argument in config.args)
        if by_name or config.getoption("lf", False) or self._lost_a_class:
            return
        for parent in {file.parent for file in self._items}:
            if not (parent / ROOT_NAME).is_dir():
                continue
            files = {_module_folder(file): file for file in parent.iterdir()}
            for module in _subfolders(parent / ROOT_NAME):
                if module not in files:
                    yield from _subfolders(module)
                elif (items := self._items.get(files[module])) and not any(map(_is_empty, items)):
                    yield from _subfolders(module) - set(map(folder_of, items))

    @cached_property
    def _cases(self) -> dict[object, set[object]]:
        cases = defaultdict[object, set[object]](set)
        for items in self._items.values():
            for item in items:
                if callspec := getattr(item, "callspec", None):
                    cases[_identity(item)].add(tuple(map(id, callspec.params.values())))
        return cases


def _identity(item: pytest.Item) -> object:
    return item.parent, item.name


def _is_empty(item: pytest.Item) -> bool:
    """pytest's skipped stand-in for a test that has no parameters on this machine."""
    return "NOTSET" in item.name


def _subfolders(folder: Path) -> set[Path]:
    return {path for path in folder.iterdir() if path.is_dir() and not path.is_symlink()}
