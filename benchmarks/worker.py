"""A contender's own process: a line of JSON in for each job, and a line out."""

import asyncio
import faulthandler
import gc
import json
import os
import sys
import traceback
from importlib import import_module

from benchmarks.contenders.base import Contender
from benchmarks.jobs import Job, Json, Samples, describe
from benchmarks.measures import Bench

_STUCK_SECONDS = 180


async def run(contender: Contender, job: Job) -> Samples:
    await contender.start()
    try:
        samples: Samples = await getattr(Bench(contender, job), job.measure)()
        return samples
    finally:
        await contender.stop()


def main(module: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a contender prints stays out of the replies.
    interfaces = import_module(f"benchmarks.contenders.{module}").INTERFACES
    gc.freeze()  # The collector stays on, but a big import does not make its passes slow.
    with asyncio.Runner() as runner:
        for line in sys.stdin:
            job = Job(**json.loads(line))
            faulthandler.dump_traceback_later(_STUCK_SECONDS, exit=True)
            gc.collect()
            reply: Json
            try:
                reply = {"samples": runner.run(run(interfaces[job.interface](job.config), job))}
            except Exception as error:
                traceback.print_exc(limit=-3)
                reply = {"error": describe(error)}
            faulthandler.cancel_dump_traceback_later()
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
