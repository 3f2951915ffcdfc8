"""Tool calls on the current runtime. With none, they run live."""

from collections.abc import Callable
from typing import Any

from relay_async.middleware import settled
from relay_async.runtime import current_runtime


async def execute(name: str, arguments: Any, call: Callable[[Any], Any]) -> Any:
    if (runtime := current_runtime()) is None:
        return await settled(call(arguments))
    return await runtime.execute_tool(name, arguments, call)
