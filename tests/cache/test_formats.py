"""Format 1 of keys and entries. What a release stored must open in every later one."""

from hashlib import sha256

import pytest
import rfc8785

from relay_async import LLMRequest, Write
from relay_async.backends.memory import MemoryBackend
from tests.providers import watched

REQUEST = LLMRequest(
    {"Anthropic-Version": "2023-06-01"},
    {
        "model": "m",
        "temperature": 0.0,
        "messages": [{"role": "user", "content": "Hé"}],
        "user": "u",
    },
    url="https://example.test:443/v1/chat/completions?key=secret&v=2",
)
ANSWER = {"choices": [{"message": {"role": "assistant", "content": "Ho"}, "finish_reason": "stop"}]}
TOOLS = {"enabled": True, "overrides": {"search": {"cacheable": True}}}

LLM_KEY = "c82dcd10c9a7bf31070b97cf524f10f4eaf7efc98034a901f9e343527d75a367"
TOOL_KEY = "dd45642ac95f7419019d04cad92e0c007b734c079de3ebc6dd64085c59b92b9f"
ENTRIES = {
    LLM_KEY: (
        b"relay-async/1 3887819c\n"
        b'["c82dcd10c9a7bf31070b97cf524f10f4eaf7efc98034a901f9e343527d75a367",1800000000.0,360'
        b'0,false,"answer","openai","openai_chat",null,null,null,true,"asked",null,null,200,nu'
        b"ll]\n"
        b'{"scope":{"provider":"openai","upstream":"https://example.test/v1/chat/completions?v'
        b'=2","headers":2757552577},"digests":{"messages":[{"content":449811958,"role":8962186'
        b'32}],"model":3250266002,"temperature":4108050209}}\n'
        b'{"choices":[{"message":{"role":"assistant","content":"Ho"},"finish_reason":"stop"}]}'
    ),
    TOOL_KEY: (
        b"relay-async/1 6a88592e\n"
        b'["dd45642ac95f7419019d04cad92e0c007b734c079de3ebc6dd64085c59b92b9f",1800000000.0,360'
        b'0,false,"answer","search",null,null,null,null,true,"asked",null,null,200,null]\n'
        b'{"scope":{"tool":"search","tool_version":null,"arg_skip":[],"cache_errors":false},"d'
        b'igests":{"q":2212294583}}\n'
        b'["found"]'
    ),
}


def test_a_key_is_as_documented():
    body = {"model": "m", "temperature": 0, "messages": [{"role": "user", "content": "Hé"}]}
    scope = {
        "provider": "openai",
        "upstream": "https://example.test/v1/chat/completions?v=2",
        "headers": [["anthropic-version", "2023-06-01"]],
    }
    document = [1, "test", "llm", scope, sha256(rfc8785.dumps(body)).hexdigest()]
    assert sha256(rfc8785.dumps(document)).hexdigest() == LLM_KEY


async def test_format_1_entries_are_found_and_served(monkeypatch):
    monkeypatch.setattr("relay_async.cache.engine.time", lambda: 1_800_000_001.0)
    backend = MemoryBackend(max_bytes=2**20)
    await backend.put("test", [Write(key, value, None) for key, value in ENTRIES.items()])
    async with watched(backend=backend, tools=TOOLS) as runtime:
        assert await runtime.execute("openai", REQUEST, pytest.fail) == ANSWER
        assert await runtime.execute_tool("search", {"q": 1}, pytest.fail) == ["found"]
    assert runtime.stats.hits == 2
