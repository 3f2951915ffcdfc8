"""A contender's own process: a line of JSON in for each job, and a line out."""

import asyncio
import json
import os
import sys
import traceback
from importlib import import_module

from benchmarks.jobs import Job, Json, Samples
from benchmarks.measures import Bench


async def run(module: str, job: Job) -> Samples:
    interfaces = import_module(f"benchmarks.contenders.{module}").INTERFACES
    contender = interfaces[job.interface](job.config)
    await contender.start()
    try:
        samples: Samples = await getattr(Bench(contender, job), job.measure)()
        return samples
    finally:
        await contender.stop()


def main(module: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a contender prints stays out of the replies.
    with asyncio.Runner() as runner:
        for line in sys.stdin:
            reply: Json
            try:
                reply = {"samples": runner.run(run(module, Job(**json.loads(line))))}
            except Exception as error:
                traceback.print_exc(limit=-3)
                reply = {"error": f"{type(error).__name__}: {error}"}
            print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
