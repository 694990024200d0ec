"""Drives `convoke serve` over HTTP, as any caller would, and times what it does."""

import asyncio
import json
import os
import signal
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from client import Connection
from process import Process, launch
from trial import Json, Trial, require

Job = TypeVar("Job")
RESTING = {"completed", "failed", "canceled", "input_required"}


@dataclass(frozen=True)
class Timing:
    wall_s: float
    cpu_s: float
    each_s: list[float]


async def settled(connection: Connection, run: str) -> Json:
    """The run, once it has ended or needs a person."""
    while True:
        found = await connection.ask(f"/v1/runs/{run}?wait=300")
        if found["state"] in RESTING:
            return found


@dataclass(frozen=True)
class Service:
    trial: Trial
    process: Process
    port: int
    token: str

    def each(self, jobs: Sequence[Job], at_once: int, do: Callable[[Connection, Job], Awaitable[None]]) -> Timing:
        """Shares the jobs among `at_once` connections, which are opened before the clocks start."""
        left, each_s = iter(jobs), []

        async def work(connection: Connection) -> None:
            for job in left:
                began = time.monotonic()
                await do(connection, job)
                each_s.append(time.monotonic() - began)

        async def timed() -> Timing:
            connections = [await Connection.open(self.port, self.token) for _ in range(min(at_once, len(jobs)))]
            try:
                began, cpu = time.monotonic(), self.process.cpu_s()
                await asyncio.wait_for(asyncio.gather(*map(work, connections)), self.trial.options.timeout_s)
                return Timing(time.monotonic() - began, self.process.cpu_s() - cpu, each_s)
            finally:
                for connection in connections:
                    connection.close()

        return asyncio.run(timed())

    def ask(self, path: str, body: Json | None = None) -> Json:
        reply: Json = {}

        async def once(connection: Connection, path: str) -> None:
            reply.update(await connection.ask(path, body))

        self.each([path], 1, once)
        return reply

    def run(self, request: object, runs: int = 1, at_once: int = 1, output: object = "done") -> Timing:
        """Each connection submits a run, waits for it, and goes on to the next. All must give `output`."""
        faults: Counter[str] = Counter()

        async def finish(connection: Connection, _: int) -> None:
            accepted = await connection.ask("/v1/runs", {"input": request})
            faults.update(fault(await settled(connection, accepted["run"]), output))

        timing = self.each(range(runs), at_once, finish)
        require_none(faults, runs)
        return timing

    def loop(self, turns: int, runs: int = 1, at_once: int = 1, latency_ms: int = 0) -> Timing:
        """Runs `LOOP turns`, and checks the count of calls."""
        self.trial.reset(latency_ms=latency_ms)
        timing = self.run(f"LOOP {turns}", runs, at_once)
        self.trial.expect(runs * (turns + 1), runs * turns)
        return timing

    def warm_up(self) -> None:
        """Leaves start-up out of what follows, as the peers' drivers do."""
        self.loop(1)


def fault(run: Json, output: object) -> list[str]:
    """What is wrong with a run that should have completed with `output`, if anything."""
    if run["state"] == "completed" and run["output"] == output:
        return []
    return [f"{run['state']}: {run['error'] or run['output']}"[:300]]


def require_none(faults: Counter[str], runs: int) -> None:
    require(not faults, f"{faults.total()} of {runs} runs failed: {faults.most_common(3)}")


@contextmanager
def serve(trial: Trial, cluster: str, store: Path, **variables: object) -> Iterator[Service]:
    """A server that is listening, and that must exit cleanly afterwards."""
    with launch(trial, cluster, store, ["serve", "--json", "--listen", "127.0.0.1:0"], **variables) as process:
        require(process.has_printed(trial.options.timeout_s), "the server did not start")
        started = json.loads(process.line())
        require("url" in started, f"the server did not start: {started}")
        yield Service(trial, process, urlsplit(started["url"]).port or 0, (store / "token").read_text().strip())
        os.kill(process.pid, signal.SIGTERM)
        process.expect_exit()
