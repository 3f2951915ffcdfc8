"""Several gateway processes on one socket, under a supervisor that replaces any that dies.

Each worker has two pipes to the supervisor. On `orders` it is told to stop or to report its
counters. On `scrapes` it asks for everyone's counters, because `/metrics` reaches just one worker.
"""

import asyncio
import multiprocessing
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from relay_async.config import AdaptiveConfig
from relay_async.core import Core
from relay_async.gateway.handler import Gateway
from relay_async.gateway.metrics import ACTIVE, Samples, total
from relay_async.gateway.server import STOP_SIGNALS, Stop, on_signal, run_loop, serving
from relay_async.gateway.settings import Settings
from relay_async.gateway.upstreams import SetupError
from relay_async.log import logger

_REPORT_SECONDS = 2.0
_POLL_SECONDS = 0.1
_GONE = (EOFError, OSError)


@dataclass(eq=False)
class _Worker:
    process: BaseProcess
    orders: Connection
    scrapes: Connection
    is_ready: bool = False
    samples: Samples = field(default_factory=dict)

    def tell(self, order: str) -> None:
        with suppress(*_GONE):
            self.orders.send(order)

    def listen(self, seconds: float = 0) -> None:
        """Takes its latest report. The first comes unasked, once it is serving."""
        with suppress(*_GONE):
            while self.orders.poll(seconds):
                self.samples, self.is_ready, seconds = self.orders.recv(), True, 0


class Supervisor:
    def __init__(
        self,
        config: AdaptiveConfig,
        settings: Settings,
        listener: socket.socket,
        prepare: Callable[[], None],
    ) -> None:
        """`prepare` runs first in each worker."""
        self._arguments = config, settings, listener, prepare
        self._listener = listener
        self._workers: list[_Worker] = []
        self._of_the_dead: Samples = {}
        self._signals = 0

    def run(self, count: int, on_ready: Callable[[], None]) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, self._count_signal)
        self._workers = [self._start() for _ in range(count)]
        while not (self._signals or all(worker.is_ready for worker in self._workers)):
            self._attend()
        if not self._signals:
            on_ready()
        while not self._signals:
            self._attend()
        self._listener.close()
        passed_on = 0
        while self._workers:
            if passed_on < self._signals:
                passed_on += 1
                for worker in self._workers:
                    worker.tell("stop" if passed_on == 1 else "stop now")
            self._attend()

    def _count_signal(self, *_: object) -> None:
        self._signals += 1

    def _start(self) -> _Worker:
        context = multiprocessing.get_context("spawn")
        (orders, their_orders), (scrapes, their_scrapes) = context.Pipe(), context.Pipe()
        with their_orders, their_scrapes:
            arguments = (*self._arguments, their_orders, their_scrapes)
            process = context.Process(target=_work, args=arguments, daemon=True)
            process.start()
        return _Worker(process, orders, scrapes)

    def _attend(self) -> None:
        wait([end for each in self._workers for end in (each.orders, each.scrapes)], _POLL_SECONDS)
        for worker in list(self._workers):
            worker.listen()
            with suppress(*_GONE):
                if worker.scrapes.poll():
                    worker.scrapes.recv()
                    worker.scrapes.send(self._gather())
            if not worker.process.is_alive():
                self._replace(worker)

    def _gather(self) -> Samples:
        ready = [worker for worker in self._workers if worker.is_ready]
        for worker in ready:
            worker.listen()
            worker.tell("report")
        for worker in ready:
            worker.listen(_REPORT_SECONDS)
        return total([self._of_the_dead, *(worker.samples for worker in ready)])

    def _replace(self, worker: _Worker) -> None:
        self._workers.remove(worker)
        # What was once scraped stays counted, or Prometheus would take the drop for a restart.
        self._of_the_dead = total([self._of_the_dead, {**worker.samples, ACTIVE: 0}])
        if self._signals:
            return
        if not worker.is_ready:
            raise SetupError("a worker could not start; try without --workers to see why")
        logger.warning("A worker ended with code %s; starting another", worker.process.exitcode)
        self._workers.append(self._start())


def _work(
    config: AdaptiveConfig,
    settings: Settings,
    listener: socket.socket,
    prepare: Callable[[], None],
    orders: Connection,
    scrapes: Connection,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the supervisor too.
    prepare()
    turn = threading.Lock()

    def ask_supervisor() -> Samples:
        with turn:
            scrapes.send(None)
            samples: Samples = scrapes.recv()
            return samples

    async def serve() -> None:
        stop = Stop()
        on_signal(signal.SIGTERM, stop.requested.set)
        async with serving(Core(config), settings, listener, stop) as gateway:
            gateway.all_samples = lambda: asyncio.to_thread(ask_supervisor)
            arguments = orders, gateway, stop, asyncio.get_running_loop()
            threading.Thread(target=_obey, args=arguments, daemon=True).start()
            await stop.requested.wait()

    run_loop(serve())


def _obey(
    orders: Connection, gateway: Gateway, stop: Stop, loop: asyncio.AbstractEventLoop
) -> None:
    with suppress(RuntimeError):  # The loop has closed.
        with suppress(*_GONE):
            order = "report"
            while True:
                if order == "report":
                    orders.send(gateway.samples())
                else:
                    loop.call_soon_threadsafe(
                        stop.requested.set if order == "stop" else stop.request
                    )
                order = orders.recv()
        loop.call_soon_threadsafe(stop.requested.set)  # No worker outlives the supervisor.
