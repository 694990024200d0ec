#!/usr/bin/env python3
"""Measures the runtime's own cost beside four peers, all with their durable SQLite set-ups, against mocks.

`LOOP n` makes the model call the tool `echo` n times. Each figure goes to stderr once it is known, and a table
of medians and ranges to stdout at the end. The exit code is 1 if any pass did not do its work, and a missed goal
does not change it. It needs Linux, Python 3.11, Node 20 and Cargo, and installs the peers on first use.
"""

import argparse
import itertools
import json
import os
import platform
import shlex
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import alone
import compared
import large_stores
from frameworks import COMPILED_PEERS, PEERS, install
from report import BASELINE, CONVOKE, Pass, number, table
from trial import Broken, Figures, Options, Trial, prepare


@dataclass(frozen=True)
class Workload:
    convoke: Callable[[Trial], Figures]
    peer: Callable[[Trial, str], Figures] | None = None
    slow_for_peers: bool = False
    has_compiled_peers: bool = False


WORKLOADS = {
    "turn": Workload(compared.turn, compared.peer_turn, has_compiled_peers=True),
    "turn-write": Workload(compared.turn_write),
    "cold": Workload(compared.cold, compared.peer_cold, has_compiled_peers=True),
    "burst": Workload(compared.burst, compared.peer_burst, slow_for_peers=True),
    "in-flight": Workload(alone.in_flight),
    "waiting": Workload(alone.waiting),
    "restart": Workload(large_stores.restart),
    "plan": Workload(alone.plan),
    "growth": Workload(compared.growth, compared.peer_growth, slow_for_peers=True),
    "for-each": Workload(alone.for_each),
    "big-store": Workload(large_stores.big_store),
    "request": Workload(compared.request, compared.peer_request, has_compiled_peers=True),
    "planner-request": Workload(alone.planner_request),
}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="a release build of Convoke")
    parser.add_argument("workloads", nargs="*", metavar="workload", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--baseline", type=Path, metavar="BINARY", help="an earlier release, to measure beside it")
    parser.add_argument("--passes", type=int, default=3, metavar="N", help="default: 3")
    parser.add_argument("--scale", type=float, default=1, metavar="F", help="multiplies each workload's size")
    parser.add_argument("--no-peers", action="store_true", help="measure Convoke alone")
    parser.add_argument("--no-slow-peers", action="store_true", help="leave the peers out of burst and growth")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every pass's figures there")
    parser.add_argument(
        "--wrap",
        type=shlex.split,
        default=[],
        metavar="COMMAND",
        help="start Convoke under this, as 'perf record -g -o perf.{n} --'; {n} counts the launches from 1",
    )
    parser.add_argument("--timeout", type=float, default=3600, metavar="S", help="for one stage; default: 3600")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"no workload is named {unknown[0]}: choose from {', '.join(WORKLOADS)}")
    for binary in filter(None, (args.binary, args.baseline)):
        if not binary.is_file() or not os.access(binary, os.X_OK):
            parser.error(f"{binary} is not a program")
    if args.passes < 1 or args.scale <= 0:
        parser.error("--passes and --scale must be above 0")
    return args


def measure(options: Options, name: str, target: str) -> Pass:
    workload, began, load = WORKLOADS[name], time.monotonic(), os.getloadavg()[0]
    figures: Figures = {}
    broken = None
    try:
        with prepare(options) as trial:
            is_own = target in (CONVOKE, BASELINE)
            figures = workload.peer(trial, target) if workload.peer and not is_own else workload.convoke(trial)
    except Broken as error:
        broken = str(error)
    seconds = time.monotonic() - began
    shown = f"BROKEN: {broken}" if broken else " ".join(f"{key}={number(value)}" for key, value in figures.items())
    print(f"{name}, {target} ({seconds:.1f} s): {shown}", file=sys.stderr)
    return Pass(name, target, seconds, load, figures, broken)


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{len(os.sched_getaffinity(0))} cores of {next(models, platform.machine())}"


def main() -> int:
    args = arguments()
    # Unwinding ends the servers and removes the stores.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options = Options(args.binary.resolve(), args.wrap, args.scale, args.timeout)

    def peers_for(workload: Workload) -> tuple[str, ...]:
        left_out = args.no_peers or (args.no_slow_peers and workload.slow_for_peers)
        if left_out or not workload.peer:
            return ()
        return PEERS + COMPILED_PEERS if workload.has_compiled_peers else PEERS

    chosen = {name: peers_for(WORKLOADS[name]) for name in args.workloads or WORKLOADS}
    peers = list(dict.fromkeys(peer for own in chosen.values() for peer in own))
    builds = {CONVOKE: options}
    if args.baseline:
        builds[BASELINE] = replace(options, binary=args.baseline.resolve())
    for peer in peers:
        install(peer)

    # The targets take turns within a pass, so that a slow spell of the machine falls on them all. Every other pass
    # reverses their order, because a virtual machine is slower for the first that touches new memory.
    passes: list[Pass] = []
    for index, name in itertools.product(range(args.passes), chosen):
        targets = (*builds, *chosen[name])
        for target in reversed(targets) if index % 2 else targets:
            passes.append(measure(builds.get(target, options), name, target))
            if args.json:
                raw = {"command": sys.argv, "machine": machine(), "scale": args.scale}
                args.json.write_text(json.dumps(raw | {"passes": list(map(asdict, passes))}, indent=2) + "\n")

    print(f"{table(passes, [*list(builds)[1:], *peers])}\n\nMedian (least–most). Passes: {args.passes}. Machine: {machine()}.")
    if args.scale != 1:
        print(f"Sizes are {args.scale:g} times those named, so the verdicts do not count.")
    return int(any(each.broken for each in passes))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
