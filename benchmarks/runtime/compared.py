"""The workloads that the peers run too. Each has a function for Convoke, and one for a peer."""

import json
import subprocess
import time
from collections import Counter
from contextlib import suppress

from frameworks import drive
from process import launch
from service import fault, require_none, serve
from trial import Figures, Json, Trial, require, stored_bytes

TURN_RUNS, TURNS = 50, 10
BURST_RUNS, BURST_TURNS, BURST_LATENCY_MS = 500, 3, 500
SHORT_LOOP = 20


def per_turn(runs: int, cpu_s: float, wall_s: float) -> Figures:
    """A turn is a model call and its tool call. A run's start and its last model call are spread over its turns."""
    return {"cpu_ms": 1000 * cpu_s / (runs * TURNS), "wall_ms": 1000 * wall_s / (runs * TURNS)}


def turn(trial: Trial, rule: str = "read") -> Figures:
    runs = trial.scaled(TURN_RUNS)
    with serve(trial, "loop", trial.folder / "store", RULE=rule) as service:
        service.warm_up()
        timing = service.loop(TURNS, runs)
    return per_turn(runs, timing.cpu_s, timing.wall_s)


def turn_write(trial: Trial) -> Figures:
    return turn(trial, "write")


def peer_turn(trial: Trial, peer: str) -> Figures:
    runs = trial.scaled(TURN_RUNS)
    outcome = drive(trial, peer, TURNS, runs)
    return per_turn(runs, outcome.cpu_s, outcome.wall_s)


def run_once(trial: Trial, cluster: str) -> tuple[Figures, Json]:
    """`convoke run` of `LOOP 0` on a new store, timed to its answer as a peer is. Also gives the model's counts."""
    answered, peak = 0.0, 0.0
    with launch(trial, cluster, trial.folder / "store", ["run", "--json", "--quiet", "LOOP 0"]) as process:
        # The peak is gone once the process is, and the one that wait4 gives includes the MCP server's.
        while not answered or process.child.poll() is None:
            require(time.monotonic() < process.began + trial.options.timeout_s, "the run did not end")
            if answered:
                time.sleep(0.001)
            elif process.has_printed(0.002):
                answered = time.monotonic()
            with suppress(OSError):
                peak = process.peak_mib()
        printed = process.child.communicate()[0]
        require(process.child.returncode == 0, f"Convoke exited with {process.child.returncode}: {printed[:300]!r}")
    require_none(Counter(fault(json.loads(printed), "done")), 1)
    require(peak > 0, "Convoke exited before its memory could be read")
    return {"wall_ms": 1000 * (answered - process.began), "peak_mib": peak}, trial.expect(1, 0)


def tools_start_ms(trial: Trial) -> float:
    """How long the MCP server takes to give its first answer. Every cold start includes that."""
    began, pipe = time.monotonic(), subprocess.PIPE
    with subprocess.Popen(["node", *trial.tools], env=trial.environment, stdin=pipe, stdout=pipe, bufsize=0) as server:
        assert server.stdin and server.stdout
        server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        require(bool(server.stdout.read(4096)), "the MCP server did not answer")
        return 1000 * (time.monotonic() - began)


def cold(trial: Trial) -> Figures:
    return run_once(trial, "loop")[0] | {"tools_start_ms": tools_start_ms(trial)}


def peer_cold(trial: Trial, peer: str) -> Figures:
    outcome = drive(trial, peer, 0, warm_up=False)
    return {"wall_ms": 1000 * outcome.since_launch_s, "peak_mib": outcome.peak_mib}


def burst(trial: Trial) -> Figures:
    runs = trial.scaled(BURST_RUNS)
    with serve(trial, "loop", trial.folder / "store", WORKERS=runs) as service:
        service.warm_up()
        timing = service.loop(BURST_TURNS, runs, runs, BURST_LATENCY_MS)
        return {"wall_s": timing.wall_s, "failed": 0, "cpu_s": timing.cpu_s, "peak_mib": service.process.peak_mib()}


def peer_burst(trial: Trial, peer: str) -> Figures:
    """A peer's failures are counted, whereas one of Convoke's voids the pass."""
    runs = trial.scaled(BURST_RUNS)
    outcome = drive(trial, peer, BURST_TURNS, runs, at_once=runs, latency_ms=BURST_LATENCY_MS, may_fail=True)
    return {"wall_s": outcome.wall_s, "failed": outcome.failed, "cpu_s": outcome.cpu_s, "peak_mib": outcome.peak_mib}


def grown(runs: int, empty: int, short: tuple[int, float], long: tuple[int, float]) -> Figures:
    """Compares two pairs of a store's size and CPU time. `empty` is the size after the warm-up alone."""
    require(short[0] > empty, "the short loop did not grow the store: raise --scale")
    return {
        "store_ratio": (long[0] - empty) / (short[0] - empty),
        "cpu_ratio": long[1] / short[1],
        "long_store_kib": (long[0] - empty) / runs / 1024,
        "short_cpu_ms": 1000 * short[1] / runs,
        "long_cpu_ms": 1000 * long[1] / runs,
    }


def growth(trial: Trial) -> Figures:
    def cost(turns: int, runs: int) -> tuple[int, float]:
        store = trial.folder / f"store-{turns}"
        with serve(trial, "loop", store) as service:
            service.warm_up()
            cpu_s = service.loop(turns, runs).cpu_s
        return stored_bytes(store / "journal.sqlite"), cpu_s

    # One short run fills only a few pages, so a page more or less would decide the ratio.
    runs, turns = 10, trial.scaled(SHORT_LOOP)
    return grown(runs, cost(0, 0)[0], cost(turns, runs), cost(10 * turns, runs))


def peer_growth(trial: Trial, peer: str) -> Figures:
    """One run of each length, since a long one takes a peer many seconds."""
    turns = trial.scaled(SHORT_LOOP)
    empty, short, long = drive(trial, peer, 0, 0), drive(trial, peer, turns), drive(trial, peer, 10 * turns)
    return grown(1, empty.stored_bytes, (short.stored_bytes, short.cpu_s), (long.stored_bytes, long.cpu_s))


def request_size(model_counts: Json, *names: str) -> Figures:
    """The size of the first request's body, which must offer all of `names`."""
    missing = [name for name in names if name not in model_counts["first_request"]]
    require(not missing, f"the first request does not mention {missing}")
    return {"bytes": model_counts["first_bytes"]}


def request(trial: Trial) -> Figures:
    return request_size(run_once(trial, "loop")[1], "echo")


def peer_request(trial: Trial, peer: str) -> Figures:
    return request_size(drive(trial, peer, 0, warm_up=False).model_counts, "echo")
