"""The command line, task loop and self-measurement of a peer's driver."""

import argparse
import asyncio
import json
import resource
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path

INSTRUCTIONS = "You are a helpful assistant."

# From a task's id and prompt to its answer.
RunTask = Callable[[str, str], Awaitable[str]]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--db", required=True)
    parser.add_argument("--tools", nargs="+", required=True, help="node's arguments for the MCP server")
    parser.add_argument("--tasks", type=int, required=True)
    parser.add_argument("--loop", type=int, required=True)
    parser.add_argument("--at-once", type=int, required=True)
    parser.add_argument("--warm-up", action="store_true", help="run one unmeasured LOOP 1 first")
    return parser.parse_args()


async def measure(args: argparse.Namespace, run: RunTask) -> None:
    """Runs the tasks and prints one line of JSON. CPU is user and system time, of all threads and no children."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gate = asyncio.Semaphore(args.at_once)

    async def attempt(number: int) -> str:
        async with gate:
            try:
                return (await run(f"task-{number}", f"LOOP {args.loop}"))[:120]
            except Exception as error:  # noqa: BLE001 - whatever a peer raises is a failed task, to be counted.
                return f"{type(error).__name__}: {error}"[:120]

    if args.warm_up:
        await run("warm-up", "LOOP 1")
    began, cpu = time.monotonic(), time.process_time()
    answers = Counter(await asyncio.gather(*map(attempt, range(args.tasks))))
    report = {"answers": answers, "began": began, "ended": time.monotonic(), "cpu_s": time.process_time() - cpu}
    status = Path("/proc/self/status").read_text()
    print(json.dumps(report | {"peak_mib": int(status.split("VmHWM:")[1].split()[0]) / 1024}), flush=True)
