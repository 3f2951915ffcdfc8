"""NeMo Relay. It has no way to wait for a write, so none that it defers is counted against it."""

from typing import Any

from nemo_relay import LLMRequest, ToolExecutionResult, adaptive, llm, tools

from benchmarks.contenders.base import Contender
from benchmarks.jobs import Case


class Async(Contender):
    async def start(self) -> None:
        self.runtime = adaptive.AdaptiveRuntime(self.config)
        await self.runtime.register()

    async def stop(self) -> None:
        await self.runtime.shutdown()

    async def call(self, case: Case) -> Any:
        arguments = case.provider, LLMRequest({}, case.body), self.provider(case)
        if case.chunks:
            return await self.drain(await llm.stream_execute(*arguments, lambda _: None, dict))
        return await llm.execute(*arguments)


class Tool(Async):
    async def answer(self, case: Case, request: object) -> Any:
        return ToolExecutionResult(await super().answer(case, request))

    async def call(self, case: Case) -> Any:
        return (await tools.execute(case.provider, case.body, self.provider(case))).result


INTERFACES = {"async": Async, "tool": Tool}
