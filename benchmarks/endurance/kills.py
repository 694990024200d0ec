"""Kills `convoke serve` at random moments while messages, workspaces, held writes and notices are in use.

    python3 benchmarks/endurance/kills.py BINARY [--kills 2000] [--seed 1]

Everything is checked from outside, through the HTTP API and the mocks. A kill counts only if it landed between some
run's start and its end. The seed fixes the people's choices and the delays before kills, but not how they interleave.
On any violation, this exits with 1 and keeps the store.
"""

import argparse
import asyncio
import bisect
import itertools
import random
import sys
import time
from pathlib import Path

from api_client import ApiClient, ApiError
from kills_audit import AuditedRun, audit_thread
from kills_bank import Bank
from kills_customer import Customer
from kills_findings import Findings
from kills_notices import NoticeReceiver
from kills_script import reply_to
from loopback_http import CONNECTION_LOST, listen
from serve_process import ServeProcess, ServerFailed
from streaming_model import serve_model

TARGETS = ["clerk", "helper", "office"]
CONCURRENT_THREADS = 4
THREAD_TIMEOUT_S = 180
MEAN_UPTIME_S = 0.08
SHARE_KILLED_WHILE_STARTING = 0.1


class KillCheck:
    def __init__(self, server: ServeProcess, bank: Bank, receiver: NoticeReceiver, seed: int) -> None:
        self.server = server
        self.bank = bank
        self.receiver = receiver
        self.findings = bank.findings
        self.seed = seed
        self.timing = random.Random(seed)
        self.thread_numbers = itertools.count(1)
        self.kill_times: list[float] = []
        self.runs: list[AuditedRun] = []

    async def run(self, wanted: int) -> None:
        await self.server.start()
        # Whether a run was unfinished is known only afterwards, so further rounds make up for kills that found none.
        while (missing := wanted - self.counted_kills()) and not self.findings.violations:
            async with asyncio.TaskGroup() as tasks:
                killing = tasks.create_task(self.kill_repeatedly(missing))
                batches = [tasks.create_task(self.converse_during(killing)) for _ in range(CONCURRENT_THREADS)]
            for customer in itertools.chain.from_iterable(batch.result() for batch in batches):
                self.runs += await audit_thread(customer)
        await self.receiver.expect_exactly({key: notice for run in self.runs for key, notice in run.notices.items()})
        open_items = await ApiClient(self.server).json("/v1/inbox")
        self.findings.require(not open_items, f"The inbox still has {len(open_items)} items.")
        await self.server.stop()

    def counted_kills(self) -> int:
        counted: set[int] = set()
        for run in self.runs:
            # The API's times are rounded down to the millisecond.
            first = bisect.bisect(self.kill_times, run.started + 0.001)
            counted.update(range(first, bisect.bisect(self.kill_times, run.ended)))
        return len(counted)

    async def kill_repeatedly(self, kills: int) -> None:
        """Leaves a server listening. Stops early at a violation, so that the end of the server's log is relevant."""
        start_s = 0.1
        for _ in range(kills):
            if self.findings.violations:
                break
            if self.server.listening.is_set():
                await asyncio.sleep(self.timing.expovariate(1 / MEAN_UPTIME_S))
            else:
                await asyncio.sleep(self.timing.uniform(0, start_s))
                self.findings.counts["kills while the server was starting"] += 1
            await self.kill()
            spawned = time.monotonic()
            await self.server.spawn()
            if self.timing.random() >= SHARE_KILLED_WHILE_STARTING:
                await self.server.wait_until_listening()
                start_s = time.monotonic() - spawned
        if not self.server.listening.is_set():
            await self.server.wait_until_listening()

    async def kill(self) -> None:
        self.server.require_alive()
        await self.server.kill()
        # No server is running now, so a run that spans this moment was left unfinished by the kill.
        self.kill_times.append(time.time())
        # The mocks need a few turns of the event loop to accept and read what the dead process had sent.
        for _ in range(20):
            await asyncio.sleep(0)
        self.receiver.since_last_kill.clear()
        if len(self.kill_times) % 200 == 0:
            print(f"{len(self.kill_times)} kills so far", file=sys.stderr)

    async def converse_during(self, killing: asyncio.Task[None]) -> list[Customer]:
        finished = []
        while not killing.done():
            number = next(self.thread_numbers)
            choices = random.Random(f"{self.seed}/{number}")
            target = TARGETS[number % len(TARGETS)]
            customer = Customer(f"t{number}", target, choices, ApiClient(self.server), self.bank, self.findings)
            try:
                await asyncio.wait_for(customer.converse(), THREAD_TIMEOUT_S)
            except TimeoutError:
                self.findings.violations.append(f"The thread t{number} did not end within {THREAD_TIMEOUT_S} seconds.")
            else:
                finished.append(customer)
        return finished


async def main(binary: Path, kills: int, seed: int) -> int:
    began = time.monotonic()
    findings = Findings()
    bank = Bank(findings)
    receiver = NoticeReceiver(findings)
    variables = {
        "OPENAI_BASE_URL": await serve_model(reply_to, findings.violations),
        "TOOLS_URL": await bank.serve(),
        "WEBHOOK_URL": await listen(receiver.receive),
        "WEBHOOK_SECRET": receiver.secret,
    }
    server = ServeProcess(binary, "kills", variables)
    check = KillCheck(server, bank, receiver, seed)
    try:
        await check.run(kills)
    except* (ServerFailed, ApiError, *CONNECTION_LOST) as errors:
        findings.violations.extend(f"The check could not go on: {error!r}" for error in errors.exceptions)
    finally:
        await server.kill()

    print(f"{check.counted_kills():7} kills that left a run unfinished, of {len(check.kill_times)}")
    for name, count in sorted(findings.counts.items()):
        print(f"{count:7} {name}")
    print(f"{len(findings.violations):7} violations, in {time.monotonic() - began:.0f} seconds with the seed {seed}")
    return server.conclude(findings.violations)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--kills", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    sys.exit(asyncio.run(main(options.binary, options.kills, options.seed)))
