"""Measures workers on PostgreSQL and Temporal: `scripts/with-peers python3 benchmarks/machines.py BINARY`.

The binary needs the feature `temporal`, unless `--no-temporal` follows it.
Everything runs on this machine, so leave it otherwise idle.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

SLOTS, MODEL_MS, ROUNDS = 4, 2_000, 10
QUICK_RUNS = 200
MOCKS = Path(__file__).resolve().parent / "runtime/mocks"
OPENER = build_opener(ProxyHandler({}))
TEMPORAL = ["--temporal", os.environ["PEER_TEMPORAL"]]


def psql(url: str, statement: str) -> str:
    return subprocess.check_output(["psql", "-XAtq", url, "-c", statement], text=True).strip()


@contextmanager
def started(command: list[str], folder: str) -> Iterator[str]:
    """Gives the first line that it prints."""
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


@contextmanager
def deployment(binary: str, front: list[str], workers: int, is_delayed: bool = False) -> Iterator[tuple[str, str]]:
    """Gives the front end's URL and the database's."""
    server, name = os.environ["PEER_POSTGRES"], f"bench_{time.time_ns()}"
    psql(server, f"CREATE DATABASE {name}")
    store = f"{server.rsplit('/', 1)[0]}/{name}"
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        model = stack.enter_context(started(["node", str(MOCKS / "model.mjs")], folder))
        cluster = {
            "models": {"default": {"provider": "openai", "model": "mock", "base_url": model}},
            "agents": {"a": {"instructions": "Answer."}},
            "server": {"workers": SLOTS},
        }
        Path(folder, "cluster.yaml").write_text(json.dumps(cluster))
        common = ["--json", "--store", store]
        if is_delayed:
            port = urlsplit(store).port
            proxy = stack.enter_context(started(["node", str(MOCKS / "delay.mjs"), str(port)], folder))
            common[-1] = store.replace(f":{port}/", f":{proxy}/")
        said = stack.enter_context(started([binary, "serve", "--no-auth", "--listen", "0", *common, *front], folder))
        for _ in range(workers):
            stack.enter_context(started([binary, "worker", *common, *TEMPORAL], folder))
        url = json.loads(said)["url"]
        # The first runs pay for connections and for Temporal's new task queue.
        for _ in range(2 * SLOTS):
            wait(url, submit(url, 0))
        psql(store, "DELETE FROM convoke.runs")
        yield url, store


def submit(url: str, model_ms: int) -> str:
    with OPENER.open(Request(f"{url}/v1/runs", json.dumps({"input": f"SLEEP {model_ms}"}).encode())) as answer:
        return str(json.load(answer)["run"])


def wait(url: str, run: str) -> None:
    with OPENER.open(f"{url}/v1/runs/{run}?wait=300") as answer:
        assert json.load(answer)["state"] == "completed"


def cpu_seconds(program: str) -> float:
    """Of all live processes of this name."""
    total = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            name, _, rest = stat.read_text().partition("(")[2].rpartition(")")
        except OSError:
            continue
        if name == program[:15]:
            total += sum(map(int, rest.split()[11:13]))
    return total / os.sysconf("SC_CLK_TCK")


def throughput(binary: str, workers: int) -> float:
    """Runs a second, from the first submission to the last end."""
    with deployment(binary, ["--workers", "0", *TEMPORAL], workers) as (url, store):
        for run in [submit(url, MODEL_MS) for _ in range(workers * SLOTS * ROUNDS)]:
            wait(url, run)
        return float(psql(store, "SELECT 1000.0 * count(*) / (max(ended_at) - min(created_at)) FROM convoke.runs"))


def cost(binary: str, front: list[str], workers: int) -> str:
    """Of a run with one instant model turn: alone for its time, and in a burst for the rest."""
    with deployment(binary, front, workers) as (url, store):
        for _ in range(50):
            wait(url, submit(url, 0))
        alone = statistics.median(map(int, psql(store, "SELECT ended_at - created_at FROM convoke.runs").split()))
        programs = (Path(binary).name, "postgres", "temporal")
        before, log = [cpu_seconds(name) for name in programs], psql(store, "SELECT pg_current_wal_lsn()")
        for run in [submit(url, 0) for _ in range(QUICK_RUNS)]:
            wait(url, run)
        spent = (f"{name} {1000 * (cpu_seconds(name) - was) / QUICK_RUNS:.1f}" for name, was in zip(programs, before))
        written = float(psql(store, f"SELECT pg_current_wal_lsn() - '{log}'")) / QUICK_RUNS
        return f"{alone:.0f} ms a run; ms of CPU a run: {', '.join(spent)}; {written:.0f} bytes of WAL"


def distant(binary: str) -> str:
    """The same run on one server, with a millisecond added to each round trip to PostgreSQL."""
    with deployment(binary, [], 0, is_delayed=True) as (url, _):
        seconds = []
        for _ in range(QUICK_RUNS):
            began = time.monotonic()
            wait(url, submit(url, 0))
            seconds.append(time.monotonic() - began)
        return f"{1000 * statistics.median(seconds):.0f} ms a run, as its caller sees it"


def main(binary: str, has_temporal: bool) -> None:
    for statement in ("ALTER SYSTEM SET fsync = on", "SELECT pg_reload_conf()"):
        psql(os.environ["PEER_POSTGRES"], statement)
    print("PostgreSQL alone:", cost(binary, [], 0), flush=True)
    print("With 1 ms of delay:", distant(binary), flush=True)
    if not has_temporal:
        return
    print("With Temporal:", cost(binary, ["--workers", "0", *TEMPORAL], 1), flush=True)
    rates = {workers: throughput(binary, workers) for workers in (1, 2, 4)}
    for workers, rate in rates.items():
        print(f"{workers} workers: {rate:.2f} runs a second, {rate / rates[1]:.2f} times")


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()), "--no-temporal" not in sys.argv[2:])
