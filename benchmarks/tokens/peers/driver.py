"""The command line of a peer's driver: one JSON argument that names the passes and the file for their answers."""

import asyncio
import json
import sys
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokens.jobs import JOBS, Job


@dataclass(frozen=True)
class Setup:
    job: Job
    tuned: bool
    model_url: str
    # The MCP server's `command`, `args` and `env`.
    library: dict[str, Any]


def main(run: Callable[[Setup], Coroutine[None, None, list[str]]]) -> None:
    """`run` builds the team, sends it the job's messages, and returns its answers."""
    order = json.loads(sys.argv[1])
    answers = []
    for each in order["passes"]:
        try:
            answers.append(asyncio.run(run(Setup(JOBS[each["job"]], each["tuned"], each["url"], order["library"]))))
        except Exception as error:  # noqa: BLE001 - whatever a peer raises breaks this pass, and not the others.
            answers.append([repr(error)])
    Path(order["report"]).write_text(json.dumps(answers))
