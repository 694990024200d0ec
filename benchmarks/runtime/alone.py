"""The workloads that only Convoke runs."""

import random
import sqlite3
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from client import Connection
from compared import request_size, run_once
from service import Service, fault, require_none, serve, settled
from trial import Figures, Json, Trial, require

CONNECTIONS = 64


def count(store: Path, rows: str) -> int:
    with closing(sqlite3.connect(f"{(store / 'journal.sqlite').as_uri()}?mode=ro", uri=True)) as journal:
        return int(journal.execute(f"SELECT count(*) FROM {rows}").fetchone()[0])


def in_flight(trial: Trial) -> Figures:
    """Runs of `LOOP 1`. However slowly they are accepted, the model answers none until it has heard from all."""
    runs = trial.scaled(10_000)
    accepted: list[str] = []
    faults: Counter[str] = Counter()

    async def submit(connection: Connection, _: int) -> None:
        accepted.append((await connection.ask("/v1/runs", {"input": "LOOP 1"}))["run"])

    async def finish(connection: Connection, run: str) -> None:
        faults.update(fault(await settled(connection, run), "done"))

    with serve(trial, "loop", trial.folder / "store", WORKERS=runs) as service:
        service.warm_up()
        trial.reset(latency_ms=5000, gather=runs)
        submitting = service.each(range(runs), CONNECTIONS, submit)
        finishing = service.each(accepted, CONNECTIONS, finish)
        require_none(faults, runs)
        most = trial.expect(2 * runs, runs)["most_in_flight"]
        require(most == runs, f"{most} runs were in flight together, not {runs}")
        return {
            "peak_mib": service.process.peak_mib(),
            "submit_s": submitting.wall_s,
            "wall_s": submitting.wall_s + finishing.wall_s,
            "cpu_s": submitting.cpu_s + finishing.cpu_s,
        }


def idle_percent(service: Service) -> float:
    """The share of one core that it uses when left alone, over a span that holds one round of health probes."""
    span_s = min(30, max(2, service.trial.scaled(30)))
    before = service.process.cpu_s()
    time.sleep(span_s)
    return 100 * (service.process.cpu_s() - before) / span_s


def park_runs(service: Service, runs: int) -> list[tuple[str, str]]:
    """Starts runs whose model asks for a tool that needs approval. Gives each one's id and its item's."""
    items: list[tuple[str, str]] = []

    async def park(connection: Connection, _: int) -> None:
        run = await settled(connection, (await connection.ask("/v1/runs", {"input": "LOOP 1"}))["run"])
        require(run["state"] == "input_required", f"a run did not wait: {run}")
        items.append((run["run"], run["inbox"][0]["id"]))

    service.each(range(runs), CONNECTIONS, park)
    return items


def waiting(trial: Trial) -> Figures:
    """The worse of before and after the restart counts."""
    runs, store = trial.scaled(100_000), trial.folder / "store"
    with serve(trial, "loop", store, RULE="ask") as service:
        items = park_runs(service, runs)
        idle_before, peak_before = idle_percent(service), service.process.peak_mib()
    with serve(trial, "loop", store, RULE="ask") as service:
        idle_after = idle_percent(service)
        trial.expect(runs, 0)
        still_open = count(store, "inbox WHERE status = 'open'")
        require(still_open == runs, f"{still_open} approvals are open, not {runs}")

        run, item = items[runs // 2]
        began = time.monotonic()
        service.ask(f"/v1/inbox/{item}/approve", {})
        require_none(Counter(fault(service.ask(f"/v1/runs/{run}?wait=300"), "done")), 1)
        approval_ms = 1000 * (time.monotonic() - began)
        trial.expect(runs + 1, 1)
        peak_after = service.process.peak_mib()
    return {
        "peak_mib": max(peak_before, peak_after),
        "idle_percent": max(idle_before, idle_after),
        "restarted_peak_mib": peak_after,
        "restarted_idle_percent": idle_after,
        "approval_ms": approval_ms,
    }


def random_plan(size: int) -> tuple[Json, float]:
    """Steps of 50 ms to 1 s that each need up to three earlier ones, and the critical path in seconds."""
    dice = random.Random(1)
    steps: list[Json] = []
    ends_ms: dict[str, int] = {}
    for number in range(size):
        needs = dice.sample(list(ends_ms), min(number, dice.randint(0, 3)))
        takes_ms = dice.randint(50, 1000)
        ends_ms[f"s{number}"] = takes_ms + max((ends_ms[need] for need in needs), default=0)
        steps.append({"id": f"s{number}", "agent": "worker", "task": f"SLEEP {takes_ms}", "needs": needs})
    needed = {need for step in steps for need in step["needs"]}
    result = {last: last for last in ends_ms if last not in needed}
    return {"steps": steps, "result": result}, max(ends_ms.values()) / 1000


def plan(trial: Trial) -> Figures:
    """Timed from submission to the answer, so the planner's own call counts against it."""
    size = trial.scaled(200)
    steps, critical_s = random_plan(size)
    with serve(trial, "plan", trial.folder / "store", STEPS=size) as service:
        service.run("SLEEP 0")
        trial.reset(plan=steps)
        timing = service.run("PLAN", output=dict.fromkeys(steps["result"], "done"))
        trial.expect(size + 1, 0)
    # Node's timers may fire a millisecond early.
    require(timing.wall_s > 0.99 * critical_s, "it beat the critical path, so a step did not wait for its needs")
    over = 100 * (timing.wall_s / critical_s - 1)
    return {"over_percent": over, "wall_s": timing.wall_s, "critical_s": critical_s, "cpu_s": timing.cpu_s}


def for_each(trial: Trial) -> Figures:
    def item_ms(size: int) -> float:
        texts = [f"item {number}" for number in range(size)]
        with serve(trial, "for-each", trial.folder / f"store-{size}") as service:
            service.run({"texts": texts[:1]}, output=texts[:1])
            trial.reset()
            timing = service.run({"texts": texts}, output=texts)
            trial.expect(0, size)
        return 1000 * timing.wall_s / size

    size = trial.scaled(1000)
    small, large = item_ms(size), item_ms(10 * size)
    return {"ratio": large / small, "small_item_ms": small, "large_item_ms": large}


def planner_request(trial: Trial) -> Figures:
    return request_size(run_once(trial, "team")[1], '"plan"', "researcher", "writer", "release-notes")
