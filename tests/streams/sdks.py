"""What the official SDKs make of a response body, served by an in-process transport."""

from functools import cache

import anthropic
import httpx2
import openai
from google import genai

from tests.streams import oracle
from tests.streams.oracle import CHAT, GEMINI, MESSAGES, RESPONSES

_BASE_URL = "http://127.0.0.1:9"
_MESSAGES = [{"role": "user", "content": "Hi"}]
_served = {}


def _serve(request):
    return httpx2.Response(200, headers={"content-type": _served["type"]}, content=_served["body"])


@cache
def _client(surface):
    http = httpx2.Client(transport=httpx2.MockTransport(_serve))
    if surface == GEMINI:
        options = genai.types.HttpOptions(base_url=_BASE_URL, httpx_client=http)
        return genai.Client(api_key="none", vertexai=False, http_options=options)
    sdk = anthropic.Anthropic if surface == MESSAGES else openai.OpenAI
    return sdk(api_key="none", base_url=_BASE_URL, http_client=http, max_retries=0)


def _dump(model):
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)


def _gemini_dump(response):
    dumped = response.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)
    dumped.pop("sdkHttpResponse", None)
    return dumped


def accumulated(surface, body):
    """The final answer that the SDK builds from an SSE body. Raises what the SDK raises."""
    _served.update(type="text/event-stream", body=body)
    client = _client(surface)
    if surface == CHAT:
        with client.chat.completions.stream(model="m", messages=_MESSAGES) as stream:
            # The final completion is this snapshot, but the SDK refuses a token-limited one.
            return _dump(stream.until_done().current_completion_snapshot)
    if surface == RESPONSES:
        with client.responses.stream(model="m", input="Hi") as stream:
            return _dump(stream.get_final_response())
    if surface == MESSAGES:
        with client.beta.messages.stream(model="m", messages=_MESSAGES, max_tokens=1) as stream:
            return _dump(stream.get_final_message())
    chunks = client.models.generate_content_stream(model="m", contents="Hi")
    return oracle.fold(GEMINI, [_gemini_dump(chunk) for chunk in chunks])


def parsed(surface, body):
    """The answer that the SDK reads from a JSON body."""
    _served.update(type="application/json", body=body)
    client = _client(surface)
    if surface == CHAT:
        return _dump(client.chat.completions.create(model="m", messages=_MESSAGES))
    if surface == RESPONSES:
        return _dump(client.responses.create(model="m", input="Hi"))
    if surface == MESSAGES:
        return _dump(client.beta.messages.create(model="m", messages=_MESSAGES, max_tokens=1))
    return _gemini_dump(client.models.generate_content(model="m", contents="Hi"))
