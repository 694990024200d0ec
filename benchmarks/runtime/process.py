"""Starts Convoke, under a profiler if asked, and reads what Linux knows of its process."""

import itertools
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from trial import HERE, Broken, Trial, require

LAUNCHES = itertools.count(1)


@dataclass(frozen=True)
class Process:
    """Convoke itself has `pid`. `child` is the same process, or the command that wraps it."""

    child: subprocess.Popen[bytes]
    pid: int
    began: float

    def cpu_s(self) -> float:
        """User and system time, of all threads and no children."""
        # The id that clock_getcpuclockid(3) gives. /proc has the same sum, but in ticks of 10 ms.
        return time.clock_gettime(~self.pid << 3 | 2)

    def peak_mib(self) -> float:
        """The most memory that it has had resident."""
        _, found, rest = Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")
        if not found:
            raise ProcessLookupError("Convoke has exited")
        return int(rest.split()[0]) / 1024

    def has_printed(self, within_s: float) -> bool:
        assert self.child.stdout
        return bool(select.select([self.child.stdout], [], [], within_s)[0])

    def line(self) -> bytes:
        assert self.child.stdout
        line = self.child.stdout.readline()
        require(bool(line), "Convoke exited and printed nothing")
        return line

    def expect_exit(self) -> None:
        code = self.child.wait(120)
        require(code == 0, f"Convoke exited with {code}")


def find(binary: Path, pid: int) -> int | None:
    """The topmost process that runs `binary`, at or below `pid`."""
    with suppress(OSError):
        if Path(f"/proc/{pid}/exe").samefile(binary):
            return pid
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parent = int(stat.read_text().rpartition(")")[2].split()[1])
            if parent == pid and (found := find(binary, int(stat.parent.name))):
                return found
    return None


@contextmanager
def launch(trial: Trial, cluster: str, store: Path, arguments: list[str], **variables: object) -> Iterator[Process]:
    """Runs a command on `clusters/CLUSTER.yaml`, which may read `variables`."""
    binary, number = trial.options.binary, str(next(LAUNCHES))
    wrap = [word.replace("{n}", number) for word in trial.options.wrap]
    files = ["--file", str(HERE / f"clusters/{cluster}.yaml"), "--store", str(store)]
    tools, tally = trial.tools
    environment = trial.environment | {name: str(value) for name, value in variables.items()}
    environment |= {"CONVOKE_MODEL": "openai/mock", "OPENAI_BASE_URL": trial.model_url, "TOOLS": tools, "TALLY": tally}
    # Long enough to be masked, as a real one is.
    environment["OPENAI_API_KEY"] = "not-a-real-key"
    with trial.log.open("ab") as log:
        began = time.monotonic()
        child = subprocess.Popen(
            [*wrap, str(binary), *arguments, *files],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            process_group=0,
        )
    with child:
        try:
            while not (pid := find(binary, child.pid) if wrap else child.pid):
                if child.poll() is not None or time.monotonic() > began + 60:
                    raise Broken(f"{wrap[0]} was not seen to run {binary}")
                time.sleep(0.002)
            yield Process(child, pid, began)
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
