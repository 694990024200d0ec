"""Installs the peers at their pinned versions, and runs their drivers."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass

from trial import CACHE, HERE, Json, Trial, require, stored_bytes

PEERS = ("deepagents", "agno", "adk")
# The programs in `compiled/`. They are shown beside the others, and no goal is set against them.
COMPILED_PEERS = ("adk-rust", "floor")
UV = "uv==0.13.15"
NO_CALLS_HOME = {
    "AGNO_TELEMETRY": "false",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NO_GCE_CHECK": "true",
    "OTEL_SDK_DISABLED": "true",
}


def install(peer: str) -> None:
    if peer in COMPILED_PEERS:
        build = ["cargo", "build", "--release", "--locked", "--bin", peer, "--target-dir", str(CACHE / "compiled")]
        subprocess.run(build, cwd=HERE / "compiled", check=True)
        return
    pins, venv, uv = HERE / f"peers/requirements-{peer}.txt", CACHE / peer, CACHE / "uv/bin/uv"
    installed = venv / "installed.txt"
    if installed.exists() and installed.read_text() == pins.read_text():
        return
    print(f"Installing {peer} in {venv}", file=sys.stderr)
    if not uv.exists():
        subprocess.run([sys.executable, "-m", "venv", CACHE / "uv"], check=True)
        subprocess.run([CACHE / "uv/bin/pip", "install", "--quiet", UV], check=True)
    subprocess.run([uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, venv], check=True)
    # Without bytecode, a peer's first cold start would include compiling it.
    subprocess.run([uv, "pip", "sync", "--quiet", "--compile-bytecode", "--python", venv, pins], check=True)
    installed.write_text(pins.read_text())


def program(peer: str) -> list[str]:
    if peer in COMPILED_PEERS:
        return [str(CACHE / "compiled/release" / peer)]
    return [str(CACHE / peer / "bin/python"), "-B", str(HERE / f"peers/drive_{peer}.py")]


@dataclass(frozen=True)
class Outcome:
    wall_s: float
    since_launch_s: float
    cpu_s: float
    peak_mib: float
    failed: int
    stored_bytes: int
    model_counts: Json


def drive(
    trial: Trial,
    peer: str,
    turns: int,
    runs: int = 1,
    *,
    at_once: int = 1,
    latency_ms: int = 0,
    warm_up: bool = True,
    may_fail: bool = False,
) -> Outcome:
    """Runs `LOOP turns` in a new process, on a new store."""
    database = trial.folder / f"{peer}-{turns}-{runs}.sqlite"
    command = [*program(peer), "--base-url", trial.model_url, "--db", str(database), "--tools", *trial.tools]
    command += [f"--tasks={runs}", f"--loop={turns}", f"--at-once={at_once}", *["--warm-up"] * warm_up]
    trial.reset(latency_ms=latency_ms)
    with trial.log.open("ab") as log:
        launched = time.monotonic()
        ended = subprocess.run(
            command,
            env=trial.environment | NO_CALLS_HOME,
            cwd=trial.folder,
            stdout=subprocess.PIPE,
            stderr=log,
            timeout=trial.options.timeout_s,
            check=False,
        )
    reports = [json.loads(line) for line in ended.stdout.splitlines() if line.startswith(b'{"answers"')]
    require(bool(reports), f"{peer} exited with {ended.returncode}, and no report")
    report = reports[0]
    failed = runs - report["answers"].get("done", 0)
    require(may_fail or not failed, f"{failed} of {runs} runs failed: {report['answers']}")
    return Outcome(
        wall_s=report["ended"] - report["began"],
        since_launch_s=report["ended"] - launched,
        cpu_s=report["cpu_s"],
        peak_mib=report["peak_mib"],
        failed=failed,
        stored_bytes=database.stat().st_size if peer == "floor" else stored_bytes(database),
        model_counts={} if failed else trial.expect(runs * (turns + 1) + 2 * warm_up, runs * turns + warm_up),
    )
