"""A thread for a backend's blocking work, which still serves while the interpreter exits.

By the time `atexit` handlers run, executors refuse new work. A daemon thread does not, and it
does not keep the process alive either.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import TypeVar

T = TypeVar("T")
Job = Callable[[], object]


class Worker:
    """Runs jobs one at a time, in order. The thread starts with the first job after a `stop`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: SimpleQueue[Job | None] | None = None
        self._thread: Thread | None = None

    def submit(self, work: Callable[[Callable[[], bool]], T]) -> asyncio.Future[T]:
        """`work` gets a function that says whether its caller has gone, and is skipped if so."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def job() -> None:
            if not future.cancelled():
                _resolve(future, lambda: work(future.cancelled))

        self._enqueue(job)
        return future

    def follow_up(self, job: Job) -> None:
        """Lets a running job queue another, which must not raise. A `stop` drops it."""
        if (jobs := self._jobs) is not None:
            jobs.put(job)

    def stop(self, last_job: Job) -> None:
        """Lets the thread end after the jobs it has, and one more."""
        jobs, self._jobs, self._thread = self._jobs, None, None
        if jobs is None:
            last_job()
        else:
            jobs.put(last_job)
            jobs.put(None)

    async def aclose(self, last_job: Job) -> None:
        """Like `stop`, and waits for the thread to end. Cancelling it does not skip the job."""
        thread, finished = self._thread, asyncio.get_running_loop().create_future()
        self.stop(lambda: _resolve(finished, last_job))
        await finished
        if thread is not None:
            thread.join()  # It has nothing left to do but return.

    def _enqueue(self, job: Job) -> None:
        if self._jobs is None:
            jobs: SimpleQueue[Job | None] = SimpleQueue()
            thread = Thread(target=_serve, args=(jobs,), name=self._name, daemon=True)
            try:
                thread.start()
            except RuntimeError:  # From Python 3.12, no thread may start during exit.
                job()
                return
            self._jobs, self._thread = jobs, thread
        self._jobs.put(job)


def _serve(jobs: SimpleQueue[Job | None]) -> None:
    while job := jobs.get():
        job()
        del job  # An idle thread must not keep the last job's values alive.


def _resolve(future: asyncio.Future[T], work: Callable[[], T]) -> None:
    """Runs `work` on this thread, and hands its outcome to the future's loop."""

    def settle(setter: Callable[..., None], outcome: object) -> None:
        if not future.done():
            setter(outcome)
            future.exception()  # A caller that is cancelled first must not leave a log line.

    outcome: tuple[Callable[..., None], object]
    try:
        outcome = future.set_result, work()
    except Exception as error:
        outcome = future.set_exception, error
    with suppress(RuntimeError):  # The loop may be closed.
        future.get_loop().call_soon_threadsafe(settle, *outcome)
