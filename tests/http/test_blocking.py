"""`BlockingRuntime` within one process."""

import contextvars
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from relay_async import BlockingRuntime, CacheMiss, options
from relay_async.errors import RelayError
from tests.providers import CHAT, Script, answer_with, chunks_with, config, request, text_of

TOOLS = {"enabled": True, "classes": {"reads": {"members": ["read*"], "cacheable": True}}}


class Provider:
    """Notes the thread of each step. Clear `gate` to hold a call, or a stream after one chunk."""

    def __init__(self):
        self.calls, self.closed, self.threads = 0, 0, set()
        self.gate = threading.Event()
        self.gate.set()

    def _step(self):
        self.threads.add(threading.current_thread())

    def __call__(self, request):
        self._step()
        self.calls += 1
        text = f"answer {self.calls}"
        assert self.gate.wait(20)
        return answer_with(CHAT, text)

    def stream(self, request):
        self.calls += 1
        try:
            for chunk in chunks_with(CHAT, f"answer {self.calls}", usage=True):
                self._step()
                yield chunk
                assert self.gate.wait(20)
        finally:
            self._step()
            self.closed += 1


@pytest.fixture
def runtime():
    with BlockingRuntime(config(tools=TOOLS)) as runtime:
        yield runtime


@pytest.fixture
def provider():
    return Provider()


@pytest.fixture
def pool():
    with ThreadPoolExecutor(32) as pool:
        yield pool


def ask(runtime, provider, prompt="Hello"):
    return text_of(CHAT, runtime.execute("openai", request(CHAT, prompt), provider))


def read(runtime, provider, prompt="Hello"):
    return text_of(CHAT, list(runtime.stream("openai", request(CHAT, prompt), provider.stream)))


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def arrivals(runtime):
    arrived = []
    runtime.middleware.add_guardrail(lambda *_: arrived.append(1), on="llm")
    return arrived


def test_calls_and_streams_share_entries_and_run_on_the_callers_thread(runtime, provider):
    assert [ask(runtime, provider), read(runtime, provider)] == ["answer 1"] * 2
    assert [read(runtime, provider, "b"), ask(runtime, provider, "b")] == ["answer 2"] * 2
    assert provider.threads == {threading.current_thread()}


def test_a_stream_has_usage_and_closes_its_source(runtime, provider):
    with runtime.stream("openai", request(), provider.stream) as stream:
        next(stream)
    assert (provider.closed, list(stream)) == (1, [])
    stream = runtime.stream("openai", request(), provider.stream)
    assert text_of(CHAT, list(stream)) == "answer 2"
    assert stream.usage.total_tokens == 1200
    assert provider.threads == {threading.current_thread()}


def test_a_dropped_stream_closes_its_source(runtime, provider):
    next(runtime.stream("openai", request(), provider.stream))
    until(lambda: provider.closed or (gc.collect() and False))
    assert read(runtime, provider) == "answer 2"


def test_another_thread_can_close_a_stream_in_mid_read(runtime, provider, pool):
    provider.gate.clear()
    stream = runtime.stream("openai", request(), provider.stream)
    next(stream)
    reading = pool.submit(next, stream)
    until(stream._reading.locked)
    stream.close()
    provider.gate.set()
    with pytest.raises(RelayError, match="closed"):
        reading.result()
    assert provider.closed == 1


def test_tools(runtime):
    calls = []

    @runtime.tool()
    def read_page(number: int) -> dict:
        calls.append(threading.current_thread())
        return {"page": number}

    assert read_page(1) == read_page(number=1) == {"page": 1}
    search = Script(["found"])
    assert [runtime.execute_tool("read_index", {"q": 1}, search) for _ in "ab"] == [["found"]] * 2
    assert (calls, search.calls) == ([threading.current_thread()], 1)


def test_async_functions_are_refused(runtime):
    async def call(request): ...

    async def stream(request):
        yield {}

    for misuse in (
        lambda: runtime.execute("openai", request(), call),
        lambda: runtime.execute("openai", request(), lambda request: call(request)),
        lambda: runtime.execute_tool("read", {}, call),
        lambda: runtime.tool()(call),
        lambda: list(runtime.stream("openai", request(), stream)),
        lambda: list(runtime.stream("openai", request(), call)),
    ):
        with pytest.raises(TypeError, match="AdaptiveRuntime"):
            misuse()


def test_flush_idle_explain_and_invalidate(runtime, provider):
    marks = []

    async def subscriber(mark):
        marks.append(mark.status)

    runtime.subscribe(subscriber)
    ask(runtime, provider)
    runtime.flush()
    runtime.wait_for_idle()
    assert runtime.stats.writes == 1 and "miss" in marks
    assert runtime.explain("openai", request()).status == "hit"
    assert runtime.invalidate("openai", request())
    assert ask(runtime, provider) == "answer 2"


def test_options_and_context_variables_are_the_callers(runtime):
    user = contextvars.ContextVar("user")
    for name, expected in (("ann", "ann"), ("bob", "bob"), ("ann", "ann")):
        user.set(name)
        with options(partition=name):
            assert ask(runtime, lambda _: answer_with(CHAT, user.get())) == expected
    with options(only_if_cached=True), pytest.raises(CacheMiss):
        ask(runtime, Script(None))
    assert runtime.stats.hits == 1


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt, SystemExit])
def test_what_the_provider_raises_comes_through(runtime, provider, kind):
    error = kind()
    with pytest.raises(kind) as caught:
        ask(runtime, Script(error))
    assert caught.value is error
    assert ask(runtime, provider) == "answer 1"


@pytest.mark.parametrize("call", [ask, read])
def test_many_threads_share_one_call(runtime, provider, pool, call):
    arrived = arrivals(runtime)
    provider.gate.clear()
    calls = [pool.submit(call, runtime, provider) for _ in range(32)]
    until(lambda: len(arrived) == 32)
    provider.gate.set()
    assert {call.result() for call in calls} == {"answer 1"}
    assert (provider.calls, runtime.stats.coalesced) == (1, 31)


def test_many_threads_start_one_runtime_and_get_their_own_answers(pool):
    runtime = BlockingRuntime(config())

    def echo(number):
        prompt = str(number % 50)
        return ask(runtime, lambda _: answer_with(CHAT, prompt), prompt) == prompt

    assert all(pool.map(echo, range(1000)))
    assert (runtime.stats.misses, runtime.stats.hits) == (50, 950)
    runtime.shutdown()


def test_an_interrupted_leader_does_not_interrupt_its_follower(runtime, provider, pool):
    arrived, followers = arrivals(runtime), []

    def interrupted(request):
        followers.append(pool.submit(ask, runtime, provider))
        until(lambda: len(arrived) == 2)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ask(runtime, interrupted)
    assert followers[0].result() == "answer 1"


def test_a_provider_function_can_call_the_runtime(runtime, provider):
    def outer(request):
        inner = ask(runtime, provider), read(runtime, provider, "other")
        return answer_with(CHAT, " and ".join(inner))

    assert ask(runtime, outer) == "answer 1 and answer 2"
    assert provider.threads == {threading.current_thread()}


def test_middleware_that_calls_its_own_runtime_gets_an_error(runtime, provider):
    runtime.middleware.add_guardrail(lambda *_: runtime.flush(), on="llm")
    with pytest.raises(RelayError, match="its own BlockingRuntime"):
        ask(runtime, provider)


async def test_inside_a_running_event_loop(runtime, provider):
    assert [ask(runtime, provider), read(runtime, provider)] == ["answer 1"] * 2


def test_shutdown_ends_the_thread_and_register_starts_again(provider):
    runtime, threads = BlockingRuntime(config()), set()
    runtime.subscribe(lambda _: threads.add(threading.current_thread()))
    runtime.shutdown()
    with runtime:
        assert [ask(runtime, provider), ask(runtime, provider)] == ["answer 1"] * 2
    assert ask(runtime, provider) == "answer 2"
    with runtime:
        assert ask(runtime, provider, "b") == ask(runtime, provider, "b")
    until(lambda: not any(thread.is_alive() for thread in threads))


def test_a_stream_outlives_shutdown_and_a_new_start(runtime, provider):
    stream = runtime.stream("openai", request(), provider.stream)
    chunks = [next(stream)]
    runtime.shutdown()
    chunks.append(next(stream))
    runtime.register()
    assert text_of(CHAT, chunks + list(stream)) == "answer 1" == read(runtime, provider)
