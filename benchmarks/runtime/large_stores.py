"""The workloads that time Convoke on a large store.

A store takes a minute to fill, so each release fills its own once. The passes are then short, and follow each other closely.
"""

import math
import os
import shutil
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from alone import CONNECTIONS, count, park_runs
from service import serve
from trial import CACHE, Figures, Trial, require

RESTARTS = 5
BATCHES = 10
# Each folder is removed when the benchmark ends.
FILLED: dict[tuple[Path, str], TemporaryDirectory[str]] = {}


def filled_store(trial: Trial, name: str, fill: Callable[[Trial, Path], None]) -> Path:
    key = trial.options.binary, name
    if key not in FILLED:
        folder = TemporaryDirectory(dir=CACHE, prefix=f"{name}-")
        fill(trial, Path(folder.name, "store"))
        os.sync()
        FILLED[key] = folder
    return Path(FILLED[key].name, "store")


def fill_with_waiting_runs(trial: Trial, store: Path) -> None:
    with serve(trial, "loop", store, RULE="ask") as service:
        park_runs(service, trial.scaled(100_000))


def fill_with_events(trial: Trial, store: Path, events: int) -> None:
    with serve(trial, "loop", store) as service:
        service.loop(10)
        each = count(store, "events")
        service.loop(10, math.ceil(events / each), CONNECTIONS)
    stored = count(store, "events")
    require(stored >= events, f"the store has {stored} events, not {events}")


def restart(trial: Trial) -> Figures:
    """From the launch to the answer of `/readyz`, with runs that wait for approval."""
    store = filled_store(trial, "waiting", fill_with_waiting_runs)
    seconds = []
    for _ in range(RESTARTS):
        with serve(trial, "loop", store, RULE="ask") as service:
            service.ask("/readyz")
            seconds.append(time.monotonic() - service.process.began)
    return {"ready_ms": 1000 * statistics.median(seconds)}


def big_store(trial: Trial) -> Figures:
    """Two stores are filled with runs of `LOOP 10`. Their servers then take turns at runs of `LOOP 3`, one by one."""
    events = trial.scaled(100_000)
    large = filled_store(trial, "large", partial(fill_with_events, events=10 * events))
    # The small one is copied, or the runs of many passes would double its size.
    small = trial.folder / "store"
    shutil.copytree(filled_store(trial, "small", partial(fill_with_events, events=events)), small)
    os.sync()
    small_s: list[float] = []
    large_s: list[float] = []
    with serve(trial, "loop", small) as on_small, serve(trial, "loop", large) as on_large:
        on_small.warm_up()
        on_large.warm_up()
        for _ in range(BATCHES):
            small_s += on_small.loop(3, trial.scaled(20)).each_s
            large_s += on_large.loop(3, trial.scaled(20)).each_s
    small_ms, large_ms = 1000 * statistics.median(small_s), 1000 * statistics.median(large_s)
    return {"ratio": large_ms / small_ms, "small_run_ms": small_ms, "large_run_ms": large_ms}
