"""The goals, and the Markdown table that holds the figures against them."""

from dataclasses import dataclass, field
from statistics import median

from frameworks import PEERS
from trial import Figures

CONVOKE = "convoke"
BASELINE = "baseline"


@dataclass(frozen=True)
class Pass:
    workload: str
    target: str
    seconds: float
    load: float
    figures: Figures = field(default_factory=dict)
    broken: str | None = None


@dataclass(frozen=True)
class Under:
    limit: float


@dataclass(frozen=True)
class AtMost:
    limit: float


@dataclass(frozen=True)
class Share:
    """At most one part in `parts` of the best Python peer's figure for `workload`."""

    parts: int
    workload: str


@dataclass(frozen=True)
class Row:
    workload: str
    figure: str
    label: str
    goal: Under | AtMost | Share | None = None


ROWS = [
    Row("turn", "cpu_ms", "CPU a durable turn of `LOOP 10`, ms", Share(20, "turn")),
    Row("turn-write", "cpu_ms", "The same turn when its tool is a write, ms", Share(20, "turn")),
    Row("cold", "wall_ms", "Cold start to the end of `LOOP 0`, ms", Share(20, "cold")),
    Row("cold", "tools_start_ms", "The mock MCP server's own start, which that includes, ms"),
    Row("cold", "peak_mib", "Peak memory of a cold start, MiB", Under(40)),
    Row("burst", "wall_s", "500 runs of `LOOP 3` at once, 500 ms model, s", Under(3)),
    Row("burst", "failed", "Of those, failed", AtMost(0)),
    Row("burst", "peak_mib", "Peak memory for those, MiB"),
    Row("in-flight", "wall_s", "10,000 runs in flight, 5 s model: s"),
    Row("in-flight", "peak_mib", "10,000 runs in flight, 5 s model, none failed: peak MiB", Under(600)),
    Row("waiting", "peak_mib", "100,000 runs waiting for approval: peak MiB", Under(100)),
    Row("waiting", "idle_percent", "Idle CPU while they wait, % of a core", Under(1)),
    Row("restart", "ready_ms", "Ready after a restart with them, ms", AtMost(2000)),
    Row("plan", "over_percent", "A random 200-step plan: % over its critical path", AtMost(5)),
    Row("growth", "store_ratio", "`LOOP 200` against `LOOP 20`: the store's growth, times", AtMost(11)),
    Row("growth", "cpu_ratio", "`LOOP 200` against `LOOP 20`: CPU, times", AtMost(15)),
    Row("for-each", "large_item_ms", "`for_each` over 10,000 items: ms an item"),
    Row("for-each", "ratio", "`for_each` over 10,000 items against 1,000: time an item, times", AtMost(1.5)),
    Row("big-store", "large_run_ms", "A store of 1,000,000 events: ms a new run"),
    Row("big-store", "ratio", "A store of 1,000,000 events against 100,000: time a new run, times", AtMost(1.5)),
    Row("request", "bytes", "First request of an agent with one tool, bytes", Under(600)),
    Row("planner-request", "bytes", "First request of a planner with two delegates and one skill, bytes", Under(3000)),
]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def select(passes: list[Pass], workload: str, target: str) -> list[Pass]:
    return [each for each in passes if (each.workload, each.target) == (workload, target)]


def values(passes: list[Pass], figure: str) -> list[float]:
    return [each.figures[figure] for each in passes if figure in each.figures]


def cell(passes: list[Pass], figure: str) -> str:
    found, broken = values(passes, figure), sum(each.broken is not None for each in passes)
    parts = []
    if found:
        low, high = number(min(found)), number(max(found))
        parts.append(number(median(found)) + (f" ({low}–{high})" if low != high else ""))
    if broken:
        parts.append(f"{broken} of {len(passes)} broken")
    return "; ".join(parts)


def judge(row: Row, passes: list[Pass]) -> tuple[str, str]:
    """The goal in words, and the verdict on Convoke's median. One broken pass misses it."""
    own = select(passes, row.workload, CONVOKE)
    broken = any(each.broken is not None for each in own)
    figure = float("inf") if broken else median(values(own, row.figure))
    note = ""
    match row.goal:
        case None:
            return "", ""
        case Under(limit):
            goal, met = f"under {number(limit)}", figure < limit
        case AtMost(limit):
            goal, met = f"at most {number(limit)}", figure <= limit
        case Share(parts, workload):
            goal = f"at most 1/{parts} of the best Python peer's"
            theirs = [values(select(passes, workload, peer), row.figure) for peer in PEERS]
            if broken:
                return goal, "missed"
            if not all(theirs):
                return goal, "needs the peers"
            times = min(map(median, theirs)) / figure
            met, note = times >= parts, f": 1/{times:.1f}"
    return goal, ("met" if met else "missed") + note


def table(passes: list[Pass], others: list[str]) -> str:
    lines = [["Workload", "What", "Convoke", *others, "Goal", "Verdict"], ["---"] * (len(others) + 5)]
    for row in ROWS:
        if select(passes, row.workload, CONVOKE):
            cells = [cell(select(passes, row.workload, target), row.figure) for target in (CONVOKE, *others)]
            lines.append([f"`{row.workload}`", row.label, *cells, *judge(row, passes)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
