"""The official SDKs' clients over an instant transport, wrapped and alone."""

import inspect
from collections.abc import AsyncIterator, Iterable
from typing import Any

import anthropic
import httpx2
import openai
import orjson
from google import genai

from benchmarks.contenders import ours
from benchmarks.contenders.base import Contender
from benchmarks.jobs import Case
from tests.providers import CHAT, MESSAGES, RESPONSES
from tests.upstream import events


class _Clients(Contender):
    """Their keys and base URLs are the lab's, from the environment."""

    runtime: Any
    is_async: bool

    async def start(self) -> None:
        await super().start()
        transport = httpx2.MockTransport(self._respond)
        sync, other = httpx2.Client(transport=transport), httpx2.AsyncClient(transport=transport)
        options = genai.types.HttpOptions(httpx_client=sync, httpx_async_client=other)
        self._google = genai.Client(http_options=options)
        self._alone: list[Any] = [
            openai.OpenAI(http_client=sync),
            anthropic.Anthropic(http_client=sync),
            self._google,
        ]
        if self.is_async:
            self._alone = [
                openai.AsyncOpenAI(http_client=other),
                anthropic.AsyncAnthropic(http_client=other),
                self._google.aio,
            ]
        self._wrapped = list(map(self.runtime.wrap, self._alone))

    async def call(self, case: Case) -> Any:
        return await self._ask(self._wrapped, case)

    async def bare(self, case: Case) -> Any:
        return await self._ask(self._alone, case)

    def is_right(self, case: Case, result: Any) -> bool:
        if case.chunks:
            return super().is_right(case, [chunk.model_dump() for chunk in result])
        return _text_of(case.surface, result) == case.text

    async def _ask(self, clients: list[Any], case: Case) -> Any:
        self._case = case
        result = _create(clients, case)
        if inspect.isawaitable(result):
            result = await result
        if case.chunks:
            return await self.drain(result if self.is_async else _as_async(result))
        return result

    def _respond(self, request: httpx2.Request) -> httpx2.Response:
        self.provider_calls += 1
        case = self._case
        kind = "text/event-stream" if case.chunks else "application/json"
        parts = events(case.surface, case.chunks) if case.chunks else [orjson.dumps(case.answer)]
        return httpx2.Response(200, headers={"content-type": kind}, content=b"".join(parts))


class Async(_Clients, ours.Async):
    is_async = True


class Sync(_Clients, ours.Blocking):
    is_async = False


def _create(clients: list[Any], case: Case) -> Any:
    (gpt, claude, gemini), body = clients, dict(case.body)
    if case.surface == CHAT:
        return gpt.chat.completions.create(**body)
    if case.surface == RESPONSES:
        return gpt.responses.create(**body)
    if case.surface == MESSAGES:
        extra = {"temperature": body.pop("temperature")}
        return claude.messages.create(**body, extra_body=extra)
    config = body["generationConfig"] | {"system_instruction": body["systemInstruction"]}
    config["automatic_function_calling"] = {"disable": True}
    return gemini.models.generate_content(
        model=body["model"], contents=body["contents"], config=config
    )


def _text_of(surface: str, result: Any) -> str:
    if surface == CHAT:
        return str(result.choices[0].message.content)
    if surface == RESPONSES:
        return str(result.output_text)
    return str(result.content[0].text if surface == MESSAGES else result.text)


async def _as_async(chunks: Iterable[Any]) -> AsyncIterator[Any]:
    for chunk in chunks:
        yield chunk


INTERFACES = {"sdk-async": Async, "sdk-sync": Sync}
