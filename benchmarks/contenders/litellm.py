"""LiteLLM, with its own mock as the provider.

What its cache adds is measured against LiteLLM with no cache, so the rest of it is not counted.
Its provider calls are counted by its own `cache_hit` flag.
"""

import asyncio
import os
from typing import Any

import litellm
from litellm.caching import Cache, caching_handler
from litellm.litellm_core_utils.logging_worker import GLOBAL_LOGGING_WORKER

from benchmarks.contenders.base import Contender
from benchmarks.jobs import Case


class Async(Contender):
    async def start(self) -> None:
        section = self.config["response_cache"]
        url = section["backend"]["config"].get("url")
        store = {"type": "redis", "url": url} if url else {"type": "local"}
        self.cache = Cache(**store, namespace=section["namespace"], max_messages=None)

    async def settle(self) -> None:
        await asyncio.gather(*caching_handler._PENDING_CACHE_WRITES)

    async def rest(self) -> None:
        await super().rest()
        await GLOBAL_LOGGING_WORKER.flush()

    async def call(self, case: Case) -> Any:
        litellm.cache = self.cache
        return await self._complete(case)

    async def bare(self, case: Case) -> Any:
        litellm.cache = None
        return await self._complete(case)

    def is_right(self, case: Case, result: Any) -> bool:
        if case.chunks:
            return "".join(chunk.choices[0].delta.content or "" for chunk in result) == case.text
        return bool(result.choices[0].message.content == case.text)

    async def _complete(self, case: Case) -> Any:
        # Without the prefix it matches `api_base` against every provider, which doubles a hit.
        body = case.body | {"model": f"openai/{case.body['model']}"}
        result = await litellm.acompletion(
            **body, api_base=os.environ["OPENAI_BASE_URL"], mock_response=case.text
        )
        self.provider_calls += not result._hidden_params.get("cache_hit")
        return await self.drain(result) if case.chunks else result


INTERFACES = {"async": Async}
