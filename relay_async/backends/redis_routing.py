"""Which Redis server holds a key: the only one, the one that sentinels name, or a slot's master.

redis-py's own Sentinel and Cluster clients ask one server after another, so a frozen one holds
up every caller for a timeout. Here several are asked at once and the first answer wins. They are
asked when a command fails or is slow, and a command that waits on a deposed master is sent again.
"""

import asyncio
import random
from collections import defaultdict
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import AskError, MovedError

from relay_async.backends.redis_node import Command, Node
from relay_async.backends.redis_url import Address, RedisURL
from relay_async.errors import StoreError

T = TypeVar("T")

_MAX_REDIRECTS = 4
_CLUSTER_WITNESSES = 3
# How long a survey stands in for the next: once finished, and while running.
_FINISHED_SURVEY_SECONDS = 0.1
_RUNNING_SURVEY_SECONDS = 0.5
_SENTINEL_ROUTINE_SECONDS = 2


class Router:
    """The connections and tasks of one event loop, for a single server."""

    def __init__(self, url: RedisURL) -> None:
        self.loop = asyncio.get_running_loop()
        self._url = url
        self._nodes: dict[Address, Node] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._closed = False

    def owner(self, key: bytes) -> Address | None:
        """The key's master as far as is known now."""
        return self._url.addresses[0]

    async def masters(self) -> list[Node]:
        return [self._node(self._url.addresses[0])]

    async def run(self, commands: Sequence[Command]) -> list[Any]:
        """Pipelines commands, each to the owner of its first argument, and gives their replies."""
        node = self._node(self._url.addresses[0])
        replies = await node.run(commands)
        if any(isinstance(reply, AskError) for reply in replies):
            raise node.error("it is a cluster node, so the URL must start with redis+cluster://")
        return replies

    async def read(self, keys: Sequence[bytes]) -> list[bytes | None]:
        # Unlike GET, MGET takes a key of another type for a missing one.
        values: list[bytes | None] = (await self.run([("MGET", *keys)]))[0]
        return values

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self.loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def close(self) -> None:
        self._closed = True
        for node in self._nodes.values():
            node.close()

    async def aclose(self) -> None:
        self.close()
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)
        await asyncio.sleep(0)  # An aborted transport closes its socket on the loop's next turn.

    def _node(self, address: Address) -> Node:
        self._check_open()
        if address not in self._nodes:
            self._nodes[address] = Node(address, self._url.tls, self._url.options, self._on_slow)
        return self._nodes[address]

    def _check_open(self) -> None:
        if self._closed:
            raise StoreError("the Redis backend was closed")

    def _on_slow(self) -> None:
        """A single server has no stand-in to look for."""


class _SurveyingRouter(Router):
    """Learns the masters by a survey: one question, put to several witnesses at once."""

    def __init__(self, url: RedisURL, witness_options: dict[str, Any]) -> None:
        super().__init__(url)
        # Apart from the other nodes, so that a survey neither takes a read's open connection nor,
        # by being slow, asks for another survey.
        self._witness_nodes: dict[Address, Node] = {}
        self._witness_options = witness_options
        self._masters: set[Address] = set()
        self._survey: asyncio.Task[str] | None = None
        self._surveyed_at = 0.0

    def _witnesses(self) -> Sequence[Address]:
        raise NotImplementedError

    async def _ask(self, witness: Address, node: Node) -> None:
        """Adopts the witness's view, or raises `StoreError`."""
        raise NotImplementedError

    def close(self) -> None:
        super().close()
        for node in self._witness_nodes.values():
            node.close()

    async def masters(self) -> list[Node]:
        if trouble := await self._refresh():
            raise StoreError(trouble)
        return [self._node(address) for address in self._masters]

    async def run(self, commands: Sequence[Command], redirects: int = _MAX_REDIRECTS) -> list[Any]:
        if not self._masters and (trouble := await self._refresh()):
            raise StoreError(trouble)
        groups: dict[Address | None, list[int]] = defaultdict(list)
        for index, command in enumerate(commands):
            groups[self.owner(command[1])].append(index)
        if len(groups) == 1:
            return await self._run_at(next(iter(groups)), commands, redirects)

        outcomes = await asyncio.gather(
            *(
                self.spawn(self._run_at(address, [commands[i] for i in indexes], redirects))
                for address, indexes in groups.items()
            ),
            return_exceptions=True,
        )
        replies: dict[int, Any] = {}
        for indexes, outcome in zip(groups.values(), outcomes, strict=True):
            if isinstance(outcome, asyncio.CancelledError):
                raise StoreError("the Redis command was interrupted")
            if isinstance(outcome, BaseException):
                raise outcome
            replies.update(zip(indexes, outcome, strict=True))
        return [replies[index] for index in range(len(commands))]

    async def _run_at(
        self, address: Address | None, commands: Sequence[Command], redirects: int
    ) -> list[Any]:
        try:
            if address is None:
                raise StoreError("the Redis cluster has a slot that no node serves")
            return await self._send(address, commands, redirects)
        except StoreError:
            if not redirects or self._closed:
                raise
            if self.owner(commands[0][1]) == address:
                await self._refresh()
            if all(self.owner(command[1]) == address for command in commands):
                raise
        return await self.run(commands, redirects - 1)

    async def _send(
        self, address: Address, commands: Sequence[Command], redirects: int
    ) -> list[Any]:
        raise NotImplementedError

    def _on_slow(self) -> None:
        self._current_survey()

    async def _refresh(self) -> str:
        """Waits for a recent survey, which outlives this caller, and says why if it failed."""
        while True:
            survey = self._current_survey()
            if not survey.done():
                await asyncio.wait([survey])
            if not survey.cancelled():
                return survey.result()

    def _current_survey(self) -> asyncio.Task[str]:
        self._check_open()
        now, survey = self.loop.time(), self._survey
        if survey is not None and not survey.cancelled():
            lifetime = _FINISHED_SURVEY_SECONDS if survey.done() else _RUNNING_SURVEY_SECONDS
            if now - self._surveyed_at < lifetime:
                return survey
        self._surveyed_at = now
        self._survey = self.spawn(self._take_survey())
        return self._survey

    async def _take_survey(self) -> str:
        questions = [self.spawn(self._objection(witness)) for witness in self._witnesses()]
        unanswered = set(questions)
        try:
            while unanswered:
                done, unanswered = await asyncio.wait(unanswered, return_when="FIRST_COMPLETED")
                if any(not question.cancelled() and not question.result() for question in done):
                    return ""
        finally:
            for question in unanswered:  # A healthy runner-up finishes, and keeps its connection.
                self.loop.call_later(_RUNNING_SURVEY_SECONDS, question.cancel)
        return "; ".join(question.result() for question in questions)

    async def _objection(self, witness: Address) -> str:
        try:
            await self._ask(witness, self._witness_node(witness))
        except StoreError as error:
            return str(error)
        return ""

    def _witness_node(self, address: Address) -> Node:
        self._check_open()
        if address not in self._witness_nodes:
            node = Node(address, self._url.tls, self._witness_options, on_slow=lambda: None)
            self._witness_nodes[address] = node
        return self._witness_nodes[address]

    def _adopt(self, masters: set[Address]) -> None:
        deposed, self._masters = self._masters - masters, masters
        for address in deposed & self._nodes.keys():
            self._nodes[address].close()


class SentinelRouter(_SurveyingRouter):
    def __init__(self, url: RedisURL) -> None:
        super().__init__(url, url.sentinel_options)

    def owner(self, key: bytes) -> Address | None:
        return next(iter(self._masters), None)

    async def _send(
        self, address: Address, commands: Sequence[Command], redirects: int
    ) -> list[Any]:
        # A deposed master goes on answering until a sentinel tells it, so trouble is not enough.
        if self.loop.time() - self._surveyed_at > _SENTINEL_ROUTINE_SECONDS:
            self._current_survey()
        return await self._node(address).run(commands)

    def _witnesses(self) -> Sequence[Address]:
        return self._url.addresses

    async def _ask(self, witness: Address, node: Node) -> None:
        (reply,) = await node.run([("SENTINEL", "MASTER", self._url.service)])
        state = dict(zip(reply[::2], reply[1::2], strict=True))
        # A sentinel that missed a failover still names the old master, but knows it to be down.
        if b"s_down" in state[b"flags"]:
            raise node.error("this sentinel reports that the master is down")
        self._adopt({(state[b"ip"].decode(), int(state[b"port"]))})


class ClusterRouter(_SurveyingRouter):
    def __init__(self, url: RedisURL) -> None:
        super().__init__(url, url.options)
        self._slots: list[Address | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        self._members: set[Address] = set()

    def owner(self, key: bytes) -> Address | None:
        return self._slots[key_slot(key)]

    async def read(self, keys: Sequence[bytes]) -> list[bytes | None]:
        # One MGET cannot span slots, and hashed keys hardly ever share one.
        return [values[0] for values in await self.run([("MGET", key) for key in keys])]

    async def _send(
        self, address: Address, commands: Sequence[Command], redirects: int
    ) -> list[Any]:
        node = self._node(address)
        replies = await node.run(commands)
        moved = []
        for index, reply in enumerate(replies):
            if isinstance(reply, AskError):
                target = (reply.host or address[0], reply.port)
                if isinstance(reply, MovedError):
                    self._slots[reply.slot_id] = target
                else:  # The slot is migrating, and this key has gone ahead.
                    _, replies[index] = await self._node(target).run([("ASKING",), commands[index]])
                if isinstance(replies[index], AskError):
                    moved.append(index)
        if moved:
            if not redirects:
                raise node.error("too many cluster redirects")
            self._current_survey()
            again = await self.run([commands[index] for index in moved], redirects - 1)
            for index, reply in zip(moved, again, strict=True):
                replies[index] = reply
        return replies

    def _witnesses(self) -> Sequence[Address]:
        if not self._members:
            return self._url.addresses
        # The URL's hosts always have a voice, since every member may have changed its address.
        members = random.sample(list(self._members), min(len(self._members), _CLUSTER_WITNESSES))
        return list({*members, random.choice(self._url.addresses)})

    async def _ask(self, witness: Address, node: Node) -> None:
        (ranges,) = await node.run([("CLUSTER", "SLOTS")])
        if not ranges:
            raise node.error("this cluster node knows of no slots")
        self._slots = [None] * REDIS_CLUSTER_HASH_SLOTS
        self._members = set()
        masters: set[Address] = set()
        for first, last, *servers in ranges:
            # An empty host means the host that was asked.
            addresses = [
                (host.decode() if host else witness[0], port) for host, port, *_ in servers
            ]
            self._slots[first : last + 1] = [addresses[0]] * (last + 1 - first)
            self._members.update(addresses)
            masters.add(addresses[0])
        self._adopt(masters)


def router_for(url: RedisURL) -> Router:
    return {"server": Router, "sentinel": SentinelRouter, "cluster": ClusterRouter}[url.layout](url)
