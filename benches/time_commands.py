"""Prints a local port that leads to the sandbox's port 8000. Then, for each line of input, prints
the seconds of one blocking command and one asynchronous."""

import asyncio
import sys
import time

from sealroom import AsyncSandbox, Sandbox


async def main(sandbox_id: str) -> None:
    blocking, on_loop = Sandbox.connect(sandbox_id), await AsyncSandbox.connect(sandbox_id)
    forward = blocking.forward(8000)
    print(forward.port, flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        blocking.commands.run("echo hello")
        middle = time.perf_counter()
        await on_loop.commands.run("echo hello")
        print(middle - start, time.perf_counter() - middle, sep="\n", flush=True)


asyncio.run(main(sys.argv[1]))
