#!/usr/bin/env python3
"""Counts the model calls and tokens that Convoke and three peers use for the same three scripted jobs.

It prints Markdown tables. The exit code is 1 if any pass did not do its job, and a missed goal does not change it.
It needs Python 3.11 and Node 20, and installs the peers and a tokenizer on first use.
"""

import argparse
import os
import sys
from contextlib import ExitStack
from pathlib import Path

# This package, and the runtime benchmark, whose installer and pins it shares.
sys.path[:1] = [str(Path(__file__).resolve().parents[1] / folder) for folder in (".", "runtime")]

from frameworks import PEERS, install
from trial import Broken

from tokens.counting import count, install_tokenizer
from tokens.jobs import JOBS
from tokens.launch import run_convoke, run_peer
from tokens.model import Model, serve
from tokens.script import Script
from tokens.tables import Pass, goals, results, write_requests
from tokens.teams import CONVOKE, TEAMS


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="a build of Convoke")
    parser.add_argument("--no-peers", action="store_true", help="measure Convoke alone")
    parser.add_argument("--requests", type=Path, metavar="DIR", help="write every request and its counts there")
    args = parser.parse_args()
    if not args.binary.is_file() or not os.access(args.binary, os.X_OK):
        parser.error(f"{args.binary} is not a program")
    return args


def judge(model: Model, answers: list[str] | Broken) -> Pass:
    script, fault = model.script, ""
    if model.fault:
        fault = model.fault
    elif isinstance(answers, Broken):
        fault = str(answers)
    elif answers != [answer for _, answer in script.job.exchanges]:
        fault = f"the user got the wrong answer: {str(answers)[:500]}"
    elif script.unfinished:
        fault = f"the step {script.unfinished[0].id} was never done"
    return Pass(script.job, script.team, count(model.calls), fault)


def measure_convoke(binary: Path, script: Script) -> Pass:
    with serve(script) as model:
        try:
            return judge(model, run_convoke(binary, model))
        except Broken as error:
            return judge(model, error)


def measure_peer(peer: str) -> list[Pass]:
    install(peer)
    with ExitStack() as stack:
        models = [stack.enter_context(serve(script)) for script in scripts(peer)]
        try:
            return [judge(model, answers) for model, answers in zip(models, run_peer(peer, models), strict=True)]
        except Broken as error:
            return [judge(model, error) for model in models]


def scripts(framework: str) -> list[Script]:
    teams = [team for team in TEAMS if team.framework == framework]
    return [Script(job, team) for job in JOBS.values() for team in teams if team.runs(job)]


def main() -> int:
    args = arguments()
    install_tokenizer()
    passes = [measure_convoke(args.binary.resolve(), script) for script in scripts(CONVOKE)]
    for peer in () if args.no_peers else PEERS:
        passes += measure_peer(peer)
    passes.sort(key=lambda each: list(JOBS).index(each.job.name))

    for each in passes:
        if args.requests:
            write_requests(args.requests, each)
        if each.fault:
            print(f"{each.job.name}, {each.team.label}: BROKEN: {each.fault}", file=sys.stderr)
    broken = any(each.fault for each in passes)
    print(results(passes))
    if not broken and not args.no_peers:
        print(f"\n{goals(passes)}")
    return int(broken)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
