"""Holds many live chats with one `convoke serve`, checks every reply, and watches the server's resources.

    python3 benchmarks/endurance/chats.py BINARY [--chats 200] [--minutes 20]

A run in flight holds its thread's turns since the last summary, which are between 50 and 100 in a long thread. So each
thread first gets a number of turns in that range, and the server is then restarted. The load stays level from there on.
With `--new-threads`, they start empty, and memory grows with them until their first summary.

Resources are sampled every 2 seconds, and each minute's medians are printed. A resource is flat if its median over
the last quarter of the time is at most 10% above its median over the second quarter. In 20 minutes, those are minutes
15 to 20 and 5 to 10. Open files and threads vary with the turns under way, so they may instead grow by 10 and by 4.
If a turn fails or a resource is not flat, this exits with 1 and keeps the store. It needs Linux.
"""

import argparse
import asyncio
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from api_client import ApiClient
from chats_person import Person, Tally, WrongReply
from chats_script import FIRST_TEXT_DELAY_S, Need, look_up, reply_at_once, reply_to
from serve_process import Resources, ServeProcess, ServerFailed
from streaming_model import serve_model
from tool_server import Tool, serve_tools

EARLIER_TURNS = (51, 100)
SAMPLES_PER_MINUTE = 30
ALLOWED_GROWTH = 0.1
# Each resource, how to read it from a sample, and the growth that is always allowed.
RESOURCES: list[tuple[str, Callable[[Resources], float], float]] = [
    ("Allocated MiB", lambda sample: sample.allocated_mib, 0),
    ("Resident MiB", lambda sample: sample.resident_mib, 0),
    ("Open files", lambda sample: sample.open_files, 10),
    ("Threads", lambda sample: sample.threads, 4),
]


def percentile_ms(times_s: list[float], share: float) -> str:
    if not times_s:
        return "-"
    return f"{sorted(times_s)[round(share * (len(times_s) - 1))] * 1000:.0f}"


def print_row(*cells: object) -> None:
    print(*(f"{cell!s:>13}" for cell in cells), flush=True)


async def watch(server: ServeProcess, tally: Tally, minutes: int) -> list[Resources]:
    print_row(
        "Minute", *(name for name, _, _ in RESOURCES), "CPU % of core", "Turns so far", "Failures", "First text ms"
    )
    began = time.monotonic()
    samples: list[Resources] = []
    for minute in range(1, minutes + 1):
        cpu_before_s = server.resources().cpu_s
        timed_before = len(tally.first_text_s)
        for _ in range(SAMPLES_PER_MINUTE):
            await asyncio.sleep(began + (len(samples) + 1) * 60 / SAMPLES_PER_MINUTE - time.monotonic())
            samples.append(server.resources())
        print_row(
            minute,
            *(f"{median(map(read, samples[-SAMPLES_PER_MINUTE:])):.1f}" for _, read, _ in RESOURCES),
            f"{(samples[-1].cpu_s - cpu_before_s) / 60 * 100:.1f}",
            tally.counts["turns"],
            len(tally.failures),
            percentile_ms(tally.first_text_s[timed_before:], 0.5),
        )
    return samples


def judge_flatness(samples: list[Resources]) -> list[str]:
    """Prints each comparison, and returns those that failed."""
    quarter = len(samples) // 4
    failures = []
    for name, read, always_allowed in RESOURCES:
        early = median(map(read, samples[quarter : 2 * quarter]))
        late = median(map(read, samples[-quarter:]))
        limit = early + max(early * ALLOWED_GROWTH, always_allowed)
        print(f"{name}: {early:.1f} in the second quarter and {late:.1f} in the last, where the limit is {limit:.1f}.")
        if late > limit:
            failures.append(f"{name} did not stay flat.")
    return failures


def print_totals(tally: Tally) -> None:
    counts = tally.counts
    print(
        f"{counts['turns']} turns were right, with {len(tally.failures)} failures. {counts[Need.TOOL]} called a tool, "
        f"{counts[Need.FILE]} used files, and {counts['reconnections']} readers reconnected."
    )
    middle, high, longest = (percentile_ms(tally.first_text_s, share) for share in (0.5, 0.99, 1))
    print(
        f"Without a tool call, the first text took {middle} ms at the median, {high} ms at the 99th percentile and "
        f"{longest} ms at most. The model's own delay is {FIRST_TEXT_DELAY_S * 1000:.0f} ms of that."
    )


async def fill_threads(server: ServeProcess, earlier_turns: list[tuple[Person, int]], tally: Tally) -> None:
    server.environment["OPENAI_BASE_URL"] = await serve_model(reply_at_once, tally.failures)
    await server.start()
    await asyncio.gather(*(person.fill_thread(turns) for person, turns in earlier_turns))
    await server.stop()


async def main(options: argparse.Namespace) -> int:
    tally = Tally()
    tools_url = await serve_tools([Tool("look_up", True, look_up)], options.sessions)
    server = ServeProcess(options.binary, "chats", {"TOOLS_URL": tools_url})
    earlier_turns = []
    for number in range(1, options.chats + 1):
        name = f"person{number}"
        person = Person(name, ApiClient(server, name), tally, random.Random(number))
        earlier_turns.append((person, 0 if options.new_threads else person.choices.randint(*EARLIER_TURNS)))
    not_flat: list[str] = []
    try:
        await fill_threads(server, earlier_turns, tally)
        server.environment["OPENAI_BASE_URL"] = await serve_model(reply_to, tally.failures)
        await server.start()
        until = time.monotonic() + options.minutes * 60
        async with asyncio.TaskGroup() as tasks:
            for person, turns in earlier_turns:
                tasks.create_task(person.chat(turns, until, options.pause))
            samples = await watch(server, tally, options.minutes)
        not_flat = judge_flatness(samples)
        await server.stop()
    except* (ServerFailed, WrongReply) as errors:
        tally.failures.extend(map(str, errors.exceptions))
    finally:
        await server.kill()
    print_totals(tally)
    return server.conclude(not_flat + tally.failures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--chats", type=int, default=200)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--pause", type=float, default=30, help="the mean seconds between a reply and the next message")
    parser.add_argument("--sessions", action="store_true", help="the MCP server begins a session for each person")
    parser.add_argument("--new-threads", action="store_true", help="the threads start with no earlier turns")
    sys.exit(asyncio.run(main(parser.parse_args())))
