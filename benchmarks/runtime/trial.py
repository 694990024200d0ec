"""The setting of one measurement: a scratch folder, fresh mocks, and the checks that the work was really done."""

import json
import os
import sqlite3
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "convoke-ci/bench"

Json = dict[str, Any]
Figures = dict[str, float]


class Broken(Exception):
    """The work was not done as asked, so it has no figures."""


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Broken(otherwise)


@dataclass(frozen=True)
class Options:
    binary: Path
    wrap: list[str]
    scale: float
    timeout_s: float


@dataclass(frozen=True)
class Trial:
    options: Options
    folder: Path
    model_url: str

    @property
    def tools(self) -> list[str]:
        """Node's arguments for the MCP server."""
        return [str(HERE / "mocks/tools.mjs"), str(self.folder / "tally")]

    @property
    def log(self) -> Path:
        return self.folder / "stderr"

    @property
    def environment(self) -> dict[str, str]:
        """Little is passed on, so that no proxy, key or tracing of the user's applies."""
        return {"PATH": os.environ["PATH"], "HOME": str(self.folder)}

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.options.scale))

    def reset(self, **settings: object) -> None:
        """Clears both mocks' counts, and gives the model its settings, which `mocks/model.mjs` describes."""
        self._ask_model("/settings", json.dumps(settings).encode())
        (self.folder / "tally").write_bytes(b"")

    def expect(self, model_calls: int, tool_calls: int) -> Json:
        """Requires exactly these calls since the last reset, and gives the model's counts."""
        counts = self._ask_model("/counts")
        require(not counts["fault"], f"the model refused a request: {counts['fault']}")
        require(counts["calls"] == model_calls, f"{counts['calls']} model calls, not {model_calls}")
        tally = (self.folder / "tally").stat().st_size
        require(tally == tool_calls, f"{tally} tool calls, not {tool_calls}")
        return counts

    def _ask_model(self, path: str, body: bytes | None = None) -> Json:
        with build_opener(ProxyHandler({})).open(self.model_url.removesuffix("/v1") + path, body, 60) as reply:
            return dict(json.load(reply))


@contextmanager
def prepare(options: Options) -> Iterator[Trial]:
    # The temporary folder may be in memory, where a sync costs nothing.
    CACHE.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=CACHE, prefix="trial-") as folder,
        subprocess.Popen(["node", str(HERE / "mocks/model.mjs")], stdout=subprocess.PIPE, text=True) as model,
    ):
        try:
            assert model.stdout
            trial = Trial(options, Path(folder), model.stdout.readline().strip())
            trial.log.touch()
            trial.reset()
            try:
                yield trial
            except (Broken, OSError, EOFError, json.JSONDecodeError, subprocess.TimeoutExpired) as error:
                last_lines = trial.log.read_text(errors="replace").splitlines()[-8:]
                reason = str(error) if isinstance(error, Broken) else repr(error)
                raise Broken("\n    ".join([reason, *last_lines])) from error
        finally:
            model.kill()


def stored_bytes(database: Path) -> int:
    """The size on disk of a SQLite file that no process has open, once any log left behind is folded into it."""
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return database.stat().st_size
