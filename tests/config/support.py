from relay_async.config import validate


def plugin(adaptive, **component):
    return {"components": [{"kind": "adaptive", "config": adaptive, **component}]}


def cache(**fields):
    return {"response_cache": {"namespace": "dev", **fields}}


def diagnose(**fields):
    """The diagnostics of a response cache with these fields."""
    return validate(plugin(cache(**fields)))["diagnostics"]


def codes(diagnostics):
    return [problem["code"] for problem in diagnostics]


class OwnStore(dict):
    """Meets the Backend protocol, and is an empty mapping too, to tempt code to copy or drop it."""

    put = delete = scan = aclose = dict.get
