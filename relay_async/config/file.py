"""Where `plugins.toml` is, and reading it."""

import os
from pathlib import Path
from typing import Any

_MAX_CHARACTERS = 1_000_000


def default_path() -> Path:
    """`plugins.toml` in the user's configuration folder."""
    from platformdirs import user_config_path

    return user_config_path("relay-async", appauthor=False) / "plugins.toml"


def find_file(path: str | os.PathLike[str] | None) -> Path | None:
    """The file to read. The working folder is not searched: a checkout may be anyone's."""
    named = path if path is not None else os.environ.get("RELAY_ASYNC_CONFIG") or None
    if named is not None:
        return Path(os.path.expanduser(named)).absolute()
    default = default_path()
    return default if os.path.lexists(default) else None


def read_file(path: Path) -> dict[str, Any]:
    """The file's document. A `ValueError` says what is wrong, to follow the file's name."""
    import tomllib

    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_CHARACTERS + 1)
        if len(text) > _MAX_CHARACTERS:
            raise ValueError(f"is longer than {_MAX_CHARACTERS:,} characters")
        return tomllib.loads(text)
    except OSError as cause:
        problem = f"cannot be read: {cause.strerror}"
    except UnicodeDecodeError:
        problem = "is not UTF-8 text; save it as UTF-8"
    except (tomllib.TOMLDecodeError, RecursionError) as cause:
        problem = f"is not valid TOML: {cause}"
    raise ValueError(problem)
