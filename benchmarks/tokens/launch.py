"""Runs Convoke or a peer against scripted models, and collects the answers that the user gets."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from frameworks import NO_CALLS_HOME
from trial import CACHE, Broken

from tokens.chat import Json
from tokens.jobs import Job
from tokens.model import Model

BENCHMARKS = Path(__file__).resolve().parent.parent
LIBRARY = {"command": sys.executable, "args": ["-B", "-m", "tokens.library"], "env": {"PYTHONPATH": str(BENCHMARKS)}}
TIMEOUT_S = 600


def run(command: list[str], folder: str, variables: dict[str, str]) -> str:
    """Little of the environment is passed on, so that no proxy, key or tracing of the user's applies."""
    environment = {"PATH": os.environ["PATH"], "HOME": folder} | variables
    try:
        ended = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_S,
            check=False,
        )
    except subprocess.TimeoutExpired as error:
        raise Broken(f"{command[0]} did not end within {TIMEOUT_S} s") from error
    if ended.returncode:
        raise Broken(f"{command[0]} exited with {ended.returncode}: {(ended.stderr or ended.stdout)[-1000:]}")
    return ended.stdout


def cluster(job: Job) -> Json:
    """Convoke's cluster file, with every setting at its default."""
    agents: dict[str, Json] = {
        agent.name: {"description": agent.description, "instructions": agent.instructions}
        | ({"tools": ["docs"]} if agent.has_tools else {})
        for agent in job.members
    }
    reviewers = {step.needs[0].agent.name: step.agent.name for step in job.steps if step.approves is not None}
    for author, reviewer in reviewers.items():
        agents[author]["review"] = reviewer
    if job.lead:
        delegates = [name for name in agents if name not in reviewers.values()]
        agents[job.lead.name] = {"instructions": job.lead.instructions, "delegates": delegates}
    server = LIBRARY | {"rules": {"search": "read", "read": "read"}}
    return {"entry": (job.lead or job.members[0]).name, "mcp_servers": {"docs": server}, "agents": agents}


def run_convoke(binary: Path, model: Model) -> list[str]:
    job = model.script.job
    variables = {"CONVOKE_MODEL": "openai/mock", "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "not-a-real-key"}
    command = [str(binary), "run", "--json", "--quiet", "--thread", "benchmark"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "cluster.yaml").write_text(json.dumps(cluster(job), indent=2))
        return [json.loads(run([*command, message], folder, variables))["output"] for message, _ in job.exchanges]


def run_peer(peer: str, models: list[Model]) -> list[list[str]]:
    """One process does all of a peer's passes, because importing the peer takes longer than they do."""
    passes = [{"job": model.script.job.name, "tuned": model.script.team.tuned, "url": model.url} for model in models]
    command = [str(CACHE / peer / "bin/python"), "-B", "-m", f"tokens.peers.{peer}_team"]
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "answers.json")
        order = json.dumps({"library": LIBRARY, "passes": passes, "report": str(report)})
        run([*command, order], folder, NO_CALLS_HOME | {"PYTHONPATH": str(BENCHMARKS)})
        return list(json.loads(report.read_text()))
