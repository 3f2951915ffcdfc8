"""Stand-in providers for all four surfaces, which count their calls and never repeat an answer."""

import asyncio
import copy

from relay_async import AdaptiveRuntime, LLMRequest
from tests.streams import oracle, samples
from tests.streams.oracle import CHAT, GEMINI, MESSAGES, RESPONSES

SURFACES = (CHAT, RESPONSES, MESSAGES, GEMINI)
NAMES = {CHAT: "openai", RESPONSES: "openai", MESSAGES: "anthropic", GEMINI: "gemini"}
PATHS = {
    CHAT: "/v1/chat/completions",
    RESPONSES: "/v1/responses",
    MESSAGES: "/v1/messages",
    GEMINI: "/v1/models/gemini-2.5-flash:generateContent",
}
CHAT_USAGE = {"prompt_tokens": 1000, "completion_tokens": 200, "total_tokens": 1200}
# Taken now, so that a test which breaks a codec does not break the provider too.
_REPLAYS = {surface: codec.replay for surface, codec in samples.CODECS.items()}


def config(**fields):
    return {"response_cache": {"namespace": "test", **fields}}


def watched(**fields):
    """A runtime whose `seen` lists its response-cache marks."""
    runtime = AdaptiveRuntime(config(**fields))
    runtime.seen = []
    runtime.subscribe(lambda mark: mark.name == "response_cache" and runtime.seen.append(mark))
    return runtime


def decisions(runtime):
    return [mark.status + (f":{mark.reason}" if mark.reason else "") for mark in runtime.seen]


def body(surface=CHAT, prompt="Hello", **fields):
    """An eligible request body."""
    messages = [{"role": "user", "content": prompt}]
    shapes = {
        CHAT: {"model": "gpt-4o", "messages": messages, "temperature": 0},
        RESPONSES: {"model": "gpt-4o", "input": messages, "temperature": 0, "store": False},
        MESSAGES: {
            "model": "claude-sonnet-4-5",
            "messages": messages,
            "max_tokens": 64,
            "temperature": 0,
        },
        GEMINI: {
            "model": "gemini-2.5-flash",
            "contents": [{"role": "user", "parts": [{"text": prompt}]}],
            "generationConfig": {"temperature": 0},
        },
    }
    return shapes[surface] | fields


def request(surface=CHAT, prompt="Hello", *, headers=None, url=None, **fields):
    return LLMRequest(headers or {}, body(surface, prompt, **fields), url=url)


def path_and_body(surface, *, stream, **fields):
    """An eligible HTTP request. Gemini asks for a stream in its path, and others in the body."""
    path, content = PATHS[surface], body(surface, **fields)
    if stream and surface == GEMINI:
        return path.replace(":generate", ":streamGenerate") + "?alt=sse", content
    return path, content | {"stream": True} if stream else content


def answer_with(surface, text):
    if surface == CHAT:
        message = {"role": "assistant", "content": text}
        labels = {"id": "c1", "object": "chat.completion", "created": 1, "model": "gpt-4o"}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return {**labels, "choices": [choice], "usage": dict(CHAT_USAGE)}
    usage = {"input_tokens": 1000, "output_tokens": 200}
    if surface == RESPONSES:
        usage["total_tokens"] = 1200
        return samples.response(samples.text_item(text), model="gpt-4o", usage=usage)
    if surface == MESSAGES:
        labels = {"id": "m1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
        ending = {"stop_reason": "end_turn", "stop_sequence": None, "usage": usage}
        return {**labels, "content": [{"type": "text", "text": text}], **ending}
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 200, "totalTokenCount": 1200}
    answer = samples.gemini({"text": text}, finish="STOP", index=0)
    return answer | {"usageMetadata": usage, "modelVersion": "gemini-2.5-flash"}


def chunks_with(surface, text, *, usage=False):
    """A stream of that answer, three characters at a time."""
    return copy.deepcopy(_REPLAYS[surface](answer_with(surface, text), usage or surface != CHAT, 3))


def text_of(surface, result):
    """The text in an answer, or in a list of chunks."""
    answer = oracle.fold(surface, copy.deepcopy(result)) if isinstance(result, list) else result
    if surface == CHAT:
        return answer["choices"][0]["message"]["content"]
    if surface == RESPONSES:
        return answer["output"][0]["content"][0]["text"]
    parts = (
        answer["content"] if surface == MESSAGES else answer["candidates"][0]["content"]["parts"]
    )
    return "".join(part["text"] for part in parts)


class Provider:
    """Answers "answer 1", "answer 2" and so on. Clear `gate` to hold its calls."""

    def __init__(self, surface=CHAT, *, held_after=0):
        self.surface = surface
        self.requests = []
        self.closed = 0
        self.gate = asyncio.Event()
        self.gate.set()
        self._held_after = held_after

    @property
    def calls(self):
        return len(self.requests)

    def _text(self, request):
        self.requests.append(request)
        return f"answer {self.calls}"

    async def __call__(self, request):
        text = self._text(request)
        try:
            await self.gate.wait()
        finally:
            self.closed += 1
        return answer_with(self.surface, text)

    async def stream(self, request):
        asked = bool(request.content.get("stream_options", {}).get("include_usage"))
        chunks = chunks_with(self.surface, self._text(request), usage=asked)
        try:
            for index, chunk in enumerate(chunks):
                if index == self._held_after:
                    await self.gate.wait()
                yield chunk
        finally:
            self.closed += 1


class Script:
    """Gives these results in turn, repeating the last. An exception among them is raised."""

    def __init__(self, *results):
        self.results = results
        self.calls = 0

    def __call__(self, request):
        result = self.results[min(self.calls, len(self.results) - 1)]
        self.calls += 1
        if isinstance(result, BaseException):
            raise result
        return result

    async def stream(self, request):
        for chunk in self(request):
            if isinstance(chunk, BaseException):
                raise chunk
            yield chunk


async def drain(stream):
    return [chunk async for chunk in stream]


async def ask(runtime, provider, request, *, stream=False):
    """The text of one call to a `Provider`, buffered or streamed."""
    name = NAMES[provider.surface]
    if stream:
        return text_of(
            provider.surface, await drain(runtime.stream(name, request, provider.stream))
        )
    return text_of(provider.surface, await runtime.execute(name, request, provider))


async def until(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.001)


async def settle():
    """Lets every task that can run do so."""
    for _ in range(20):
        await asyncio.sleep(0)
