"""Starts, kills and stops `convoke serve` in a scratch folder, and reads what Linux knows of its process."""

import asyncio
import json
import os
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "convoke-ci/bench"


class ServerFailed(Exception):
    """The server did not start, or exited when nobody had told it to."""


@dataclass(frozen=True)
class Resources:
    allocated_mib: float
    """The resident memory that no file backs. Linux drops and reloads the pages of files, which would hide a leak."""
    resident_mib: float
    open_files: int
    threads: int
    cpu_s: float


class ServeProcess:
    """One store and cluster file, and the process that currently serves them."""

    def __init__(self, binary: Path, name: str, variables: dict[str, str]) -> None:
        """Uses `NAME.yaml` beside this file, which reads `variables`."""
        # The temporary folder may be in memory, where a sync costs nothing.
        CACHE.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(dir=CACHE, prefix=f"{name}-"))
        self.store = self.folder / ".convoke"
        shutil.copy(HERE / f"{name}.yaml", self.folder / "cluster.yaml")
        self.binary = binary.resolve()
        # Little is passed on, so that no proxy, key or tracing of the user's applies.
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(self.folder)} | variables
        self.environment |= {"CONVOKE_MODEL": "openai/mock", "OPENAI_API_KEY": "not-a-real-key"}
        self.listening = asyncio.Event()
        self.port = 0
        self.token = ""
        self.child: asyncio.subprocess.Process | None = None

    async def spawn(self) -> None:
        """Each start takes a free port, since another program could take the old one while the server is down."""
        with (self.folder / "server.log").open("ab") as log:
            self.child = await asyncio.create_subprocess_exec(
                *[str(self.binary), "serve", "--json", "--listen", "127.0.0.1:0"],
                cwd=self.folder,
                env=self.environment,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
            )

    async def wait_until_listening(self) -> None:
        assert self.child and self.child.stdout
        try:
            line = await asyncio.wait_for(self.child.stdout.readline(), 60)
        except TimeoutError:
            raise ServerFailed("The server did not listen within a minute.") from None
        if b'"url"' not in line:
            raise ServerFailed(f"The server did not start. It printed {line!r}.")
        self.port = urlsplit(json.loads(line)["url"]).port or 0
        self.token = self.token or (self.store / "token").read_text().strip()
        self.listening.set()

    async def start(self) -> None:
        await self.spawn()
        await self.wait_until_listening()

    def require_alive(self) -> None:
        assert self.child
        if self.child.returncode is not None:
            raise ServerFailed(f"The server exited by itself, with {self.child.returncode}.")

    async def kill(self) -> None:
        """Sends SIGKILL, if the process is still there, and waits for its end."""
        self.listening.clear()
        if self.child and self.child.returncode is None:
            self.child.kill()
            await self.child.wait()

    async def stop(self) -> None:
        assert self.child
        self.require_alive()
        self.listening.clear()
        self.child.terminate()
        if code := await self.child.wait():
            raise ServerFailed(f"The server exited with {code} after SIGTERM.")

    def conclude(self, violations: list[str]) -> int:
        """Returns the exit code. The folder is removed only if nothing went wrong."""
        if not violations:
            shutil.rmtree(self.folder)
            return 0
        (self.folder / "violations.txt").write_text("\n".join(violations) + "\n")
        print(*violations[:10], sep="\n")
        print(f"The store, the server's log and the whole list of violations are kept in {self.folder}")
        return 1

    def resources(self) -> Resources:
        assert self.child
        self.require_alive()
        process = Path(f"/proc/{self.child.pid}")
        status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
        return Resources(
            allocated_mib=int(status["RssAnon"].split()[0]) / 1024,
            resident_mib=int(status["VmRSS"].split()[0]) / 1024,
            open_files=len(os.listdir(process / "fd")),
            threads=int(status["Threads"]),
            # The id that clock_getcpuclockid(3) gives.
            cpu_s=time.clock_gettime(~self.child.pid << 3 | 2),
        )
