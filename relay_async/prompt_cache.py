"""The stage that marks requests for the providers' own caches, and watches their prefixes."""

from typing import Any

from relay_async.call import Call
from relay_async.config import PromptCacheConfig
from relay_async.log import log_fault
from relay_async.marks import Mark, Marks
from relay_async.middleware import Handler
from relay_async.prefixes import PrefixWatcher
from relay_async.request import LLMRequest
from relay_async.urls import endpoint_of
from relay_codecs.codec import Codec
from relay_codecs.credentials import signs_body
from relay_codecs.surfaces import certain_codec

PRIORITY = 100


class PromptMarker:
    def __init__(self, config: PromptCacheConfig, marks: Marks) -> None:
        self._config = config
        self._skipped_hosts = {host.lower() for host in config.skip_hosts}
        self._marks = marks
        self._prefixes = PrefixWatcher()

    def __call__(self, inner: Handler, call: Call, request: LLMRequest) -> Any:
        try:
            request = self._marked(call, request)
        except Exception as error:
            log_fault("Marking a prompt", error)
        return inner(call, request)

    def _marked(self, call: Call, request: LLMRequest) -> LLMRequest:
        endpoint = endpoint_of(request.url)
        codec = endpoint.codec
        if codec is None and not endpoint.embeds and call.detail is None:
            codec = certain_codec(call.name, request.content)
        if codec is None or endpoint.host in self._skipped_hosts or signs_body(request.headers):
            return request
        key = call.options.prompt_cache_key or self._config.key
        if key and self._marks.subscribers:
            self._watch(codec, repr((key, call.name, call.options.partition)), request)
        marked = codec.mark(request.content, key, self._config.long_ttl)
        return request if marked is request.content else request.replace(content=marked)

    def _watch(self, codec: Codec, conversation: str, request: LLMRequest) -> None:
        if part := self._prefixes.observe(conversation, codec.prefix(request.content)):
            data = {"status": "break", "reason": "prefix_changed", "part": part}
            self._marks.emit(Mark.of("prompt_cache", data, surface=codec.surface, part=part))
