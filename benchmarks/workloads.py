"""The requests and answers that are measured: tool-using conversations, on every surface."""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from random import Random

from benchmarks.jobs import SERIAL, Case, Json, Missing
from relay_async import BlockingRuntime, LLMRequest
from tests import resources
from tests.providers import CHAT, GEMINI, MESSAGES, NAMES, RESPONSES, answer_with, body, chunks_with

_VOCABULARY = (
    "the a of to in is that for with returns when file test value request cache error line module "
    'function config result should which from call after before stream "name" path.py self.data\n'
)
_RECORDINGS_PER_SURFACE = 25


@dataclass(frozen=True)
class Shape:
    turns: int = 0
    """Each is four messages: a tool call, its result, a reply and the next question."""
    tools: int = 0
    result_chars: int = 1635
    floats_per_tool: int = 0
    image_bytes: int = 0
    answer_chars: int = 2000


SHAPES = {
    "small": Shape(),
    "agent": Shape(turns=15, tools=15, result_chars=1875),
    "long": Shape(turns=300, tools=40),
    "tenth-of-long": Shape(turns=30, tools=4),
    "image-500kB": Shape(image_bytes=500_000),
    "image-5MB": Shape(image_bytes=5_000_000),
    "floats": Shape(tools=40, floats_per_tool=25),
    "2000-chunks": Shape(answer_chars=6_000),
    "20000-chunks": Shape(answer_chars=60_000),
}


@dataclass(frozen=True)
class _Turn:
    call_id: str
    tool: str
    arguments: Json
    result: str
    reply: str
    question: str


def cases(size: str, surface: str, *, streamed: bool, sampled: bool) -> list[Case]:
    if size == "recordings":
        return list(islice(filter(_is_cacheable, _recorded(surface)), _RECORDINGS_PER_SURFACE))
    if size == "tool":
        return [_tool_case()]
    random, shape = Random(0), SHAPES[size]
    text = _prose(random, shape.answer_chars)
    request = _conversation(random, shape, surface)
    if sampled:
        request["temperature"] = 1
    if streamed and surface != GEMINI:
        request["stream"] = True
    # Chunks split the serial's placeholder, so only a buffered answer can have its own.
    chunks = chunks_with(surface, text := text.replace(SERIAL, "streamed")) if streamed else []
    return [Case(surface, NAMES[surface], request, answer_with(surface, text), chunks, text)]


def _tool_case() -> Case:
    random = Random(0)
    arguments = {"query": _prose(random, 60), "limit": 10}
    text = _prose(random, 2000)
    return Case("tool", "search", arguments, {"matches": [text]}, [], text)


def _prose(random: Random, chars: int) -> str:
    words = random.choices(_VOCABULARY.split(" "), k=chars // 3)
    dash = "—" if random.random() < 0.1 else "-"
    return f"{SERIAL} {dash} {' '.join(words)}"[:chars]


def _conversation(random: Random, shape: Shape, surface: str) -> Json:
    system, opening = _prose(random, 200), _prose(random, 160)
    tools = [_tool(random, f"tool_{n}", shape.floats_per_tool) for n in range(shape.tools)]
    turns = [
        _Turn(
            call_id=f"call_{random.randbytes(12).hex()}",
            tool=random.choice(tools)["name"],
            arguments={"path": f"src/module_{n}.py", "limit": n},
            result=_prose(random, shape.result_chars),
            reply=_prose(random, 300),
            question=_prose(random, 120),
        )
        for n in range(shape.turns)
    ]
    request = body(surface, opening)
    _WRITERS[surface](request, system, turns, tools)
    if shape.image_bytes:
        data = base64.b64encode(random.randbytes(shape.image_bytes * 3 // 4)).decode()
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        request["messages"].append({"role": "user", "content": [image]})
    return {name: value for name, value in request.items() if value != []}


def _tool(random: Random, name: str, floats: int) -> Json:
    properties: Json = {
        "path": {"type": "string", "description": _prose(random, 120)},
        "limit": {"type": "integer", "minimum": 0, "description": _prose(random, 120)},
    }
    for n in range(floats):
        bounds = {"minimum": 0.0, "maximum": 10.0 ** (n % 7), "multipleOf": 10.0 ** -(n % 9)}
        properties[f"weight_{n}"] = {"type": "number", "default": random.random(), **bounds}
    schema = {"type": "object", "properties": properties, "required": ["path"]}
    return {"name": name, "description": _prose(random, 300), "parameters": schema}


def _chat(request: Json, system: str, turns: list[_Turn], tools: list[Json]) -> None:
    request["tools"] = [{"type": "function", "function": tool} for tool in tools]
    request["messages"].insert(0, {"role": "system", "content": system})
    for turn in turns:
        function = {"name": turn.tool, "arguments": json.dumps(turn.arguments)}
        call = {"id": turn.call_id, "type": "function", "function": function}
        request["messages"] += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": turn.call_id, "content": turn.result},
            {"role": "assistant", "content": turn.reply},
            {"role": "user", "content": turn.question},
        ]


def _responses(request: Json, system: str, turns: list[_Turn], tools: list[Json]) -> None:
    request.update(instructions=system, tools=[{"type": "function", **tool} for tool in tools])
    for turn in turns:
        function = {"name": turn.tool, "arguments": json.dumps(turn.arguments)}
        request["input"] += [
            {"type": "function_call", "call_id": turn.call_id, **function},
            {"type": "function_call_output", "call_id": turn.call_id, "output": turn.result},
            {"role": "assistant", "content": turn.reply},
            {"role": "user", "content": turn.question},
        ]


def _messages(request: Json, system: str, turns: list[_Turn], tools: list[Json]) -> None:
    request["system"] = system
    request["tools"] = [{"input_schema": tool.pop("parameters"), **tool} for tool in tools]
    for turn in turns:
        call = {"type": "tool_use", "id": turn.call_id, "name": turn.tool, "input": turn.arguments}
        result = {"type": "tool_result", "tool_use_id": turn.call_id, "content": turn.result}
        request["messages"] += [
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
            {"role": "assistant", "content": [{"type": "text", "text": turn.reply}]},
            {"role": "user", "content": turn.question},
        ]


def _gemini(request: Json, system: str, turns: list[_Turn], tools: list[Json]) -> None:
    request["systemInstruction"] = {"parts": [{"text": system}]}
    request["tools"] = [{"functionDeclarations": tools}] if tools else []
    for turn in turns:
        label = {"id": turn.call_id, "name": turn.tool}
        result = {**label, "response": {"output": turn.result}}
        request["contents"] += [
            {"role": "model", "parts": [{"functionCall": {**label, "args": turn.arguments}}]},
            {"role": "user", "parts": [{"functionResponse": result}]},
            {"role": "model", "parts": [{"text": turn.reply}]},
            {"role": "user", "parts": [{"text": turn.question}]},
        ]


_WRITERS = {CHAT: _chat, RESPONSES: _responses, MESSAGES: _messages, GEMINI: _gemini}


def _recorded(surface: str) -> Iterator[Case]:
    """The buffered successes in a seeded order, no two with the same request."""
    if not (resources.SHARED / "recordings").exists():
        raise Missing("the recordings")
    usable = {
        json.dumps(exchange["request"], sort_keys=True): exchange
        for exchange in resources.recordings()
        if (exchange["surface"], exchange["status"], exchange["stream"]) == (surface, 200, False)
    }
    for exchange in Random(0).sample(list(usable.values()), len(usable)):
        url = f"http://127.0.0.1{exchange['path']}"
        answer = json.loads(exchange["response"])
        request = exchange["request"] | ({"store": False} if surface == RESPONSES else {})
        yield Case(surface, NAMES[surface], request, answer, [], "", url)


def _is_cacheable(case: Case) -> bool:
    """Some use hosted tools or state. Leaving those out gives each contender the same sample."""
    config = {"response_cache": {"namespace": "sample", "cache_nondeterministic": True}}
    request = LLMRequest({}, case.body, url=case.url)
    with BlockingRuntime(config) as runtime:
        runtime.execute(case.provider, request, lambda _: case.answer)
        return runtime.explain(case.provider, request).status == "hit"
