"""The Markdown table of results, and the folder of requests."""

import json
from dataclasses import dataclass
from pathlib import Path

from tokens.chat import message_text
from tokens.counting import Usage
from tokens.jobs import Job
from tokens.teams import CONVOKE, Team

# The price of a cached token, as a share of that of an uncached one.
CACHED_PRICE = 0.1


@dataclass(frozen=True)
class Pass:
    job: Job
    team: Team
    usages: list[Usage]
    # Why the figures do not count, if they do not.
    fault: str

    @property
    def uncached(self) -> int:
        return sum(usage.input - usage.cached for usage in self.usages)


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def figures(usages: list[Usage]) -> list[str]:
    sent, cached = sum(usage.input for usage in usages), sum(usage.cached for usage in usages)
    output = sum(usage.output for usage in usages)
    billed = sent - cached + round(CACHED_PRICE * cached)
    return [f"{sent:,}", f"{cached / sent:.0%}", f"{sent - cached:,}", f"{billed:,}", f"{output:,}"]


FIGURES = ["Input tokens", "Cached", "Uncached input", "Billed input", "Output tokens"]


def results(passes: list[Pass]) -> str:
    rows = []
    for each in passes:
        cells = ["Broken", *[""] * len(FIGURES)] if each.fault else [str(len(each.usages)), *figures(each.usages)]
        rows.append([each.job.name, each.team.label, *cells])
    return markdown(["Job", "Team", "Model calls", *FIGURES], rows)


def goals(passes: list[Pass]) -> str:
    """Needs unbroken passes of Convoke and of the peers."""
    rows = []
    for ours in (each for each in passes if each.team.framework == CONVOKE):
        peers = [each for each in passes if each.job is ours.job and each is not ours]
        best = min(peers, key=lambda each: each.uncached)
        ratio, goal = ours.uncached / best.uncached, 0.5 if ours.job.lead else 1
        verdict = "Met" if ratio <= goal else "**Missed**"
        rows.append([ours.job.name, best.team.label, f"{ratio:.2f}", f"At most {goal}. {verdict}"])
    return markdown(["Job", "Best peer", "Convoke's uncached input over that peer's", "Goal"], rows)


def write_requests(root: Path, done: Pass) -> None:
    """Writes each request as it was sent and as it was counted, its reply, and a table of the calls."""
    folder = root / done.job.name / done.team.name
    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob("[0-9][0-9]-*"):
        stale.unlink()
    rows = []
    for number, usage in enumerate(done.usages, 1):
        call = usage.call
        name = f"{number:02}-{call.label}"
        (folder / f"{name}.json").write_text(json.dumps(call.request.body, indent=2) + "\n")
        (folder / f"{name}.txt").write_text(call.request.text)
        (folder / f"{name}.reply.txt").write_text(message_text(call.reply) + "\n")
        rows.append([name, str(call.wave + 1), *figures([usage])])
    (folder / "calls.md").write_text(markdown(["Call", "Wave", *FIGURES], rows) + "\n")
