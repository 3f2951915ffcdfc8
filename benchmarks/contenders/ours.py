"""relay-async, through its runtimes' own methods."""

import logging
from typing import Any

from benchmarks.contenders.base import Contender
from benchmarks.jobs import Case, Json
from relay_async import AdaptiveRuntime, BlockingRuntime, LLMRequest

# Bypasses and outages are caused on purpose.
logging.getLogger("relay_async").setLevel(logging.ERROR)


class Async(Contender):
    async def start(self) -> None:
        self.runtime = AdaptiveRuntime(self.config)
        await self.runtime.register()

    async def stop(self) -> None:
        await self.runtime.shutdown()

    async def settle(self) -> None:
        await self.runtime.flush()

    async def call(self, case: Case) -> Any:
        request, provider = LLMRequest({}, case.body, url=case.url), self.provider(case)
        if case.chunks:
            return await self.drain(self.runtime.stream(case.provider, request, provider))
        return await self.runtime.execute(case.provider, request, provider)


class Marking(Async):
    """An answer is right only if the request that reached the provider was marked."""

    async def answer(self, case: Case, request: Any) -> Any:
        self.sent = request
        return await super().answer(case, request)

    def is_right(self, case: Case, result: Any) -> bool:
        return self.sent.content != case.body and super().is_right(case, result)


class Tool(Async):
    async def call(self, case: Case) -> Any:
        return await self.runtime.execute_tool(case.provider, case.body, self.provider(case))


class DecoratedTool(Async):
    async def start(self) -> None:
        await super().start()

        @self.runtime.tool()
        async def search(query: str, limit: int = 5) -> Json:
            answer: Json = await self.answer(self.case, None)
            return answer

        self.search = search

    async def call(self, case: Case) -> Any:
        self.case = case
        return await self.search(**case.body)


class Blocking(Contender):
    async def start(self) -> None:
        self.runtime = BlockingRuntime(self.config)
        self.runtime.register()

    async def stop(self) -> None:
        self.runtime.shutdown()

    async def settle(self) -> None:
        self.runtime.flush()

    async def call(self, case: Case) -> Any:
        def provider(request: LLMRequest) -> Json:
            self.provider_calls += 1
            return case.answer

        return self.runtime.execute(case.provider, LLMRequest({}, case.body), provider)


INTERFACES = {
    "async": Async,
    "blocking": Blocking,
    "marking": Marking,
    "tool": Tool,
    "decorator": DecoratedTool,
}
