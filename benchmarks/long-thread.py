"""Measures the cost of a turn as one thread grows to 1,050 turns: `python3 benchmarks/long-thread.py BINARY`."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

# A summary is written every 50 turns, so each range holds two whole cycles.
RANGES = (range(51, 151), range(951, 1051))
ANSWER = "The order has left the warehouse, and should arrive on Thursday. " * 5
OPENER = build_opener(ProxyHandler({}))


class Model(BaseHTTPRequestHandler):
    """Gives every request the same answer, and counts the bytes that it is sent."""

    received = 0

    def do_POST(self) -> None:
        Model.received += len(self.rfile.read(int(self.headers["content-length"])))
        chunk = {"choices": [{"index": 0, "delta": {"content": ANSWER}, "finish_reason": "stop"}]}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        """Keeps requests out of the output."""


def take_turn(url: str, number: int) -> None:
    message = json.dumps({"input": f"Where is order {number:04}?"}).encode()
    with OPENER.open(Request(f"{url}/v1/threads/long/messages", message)) as answer:
        run = json.load(answer)["run"]
    with OPENER.open(f"{url}/v1/runs/{run}?wait=60") as answer:
        assert json.load(answer)["state"] == "completed"


def totals(server: int, journal: Path) -> dict[str, float]:
    """Gives what the thread has cost so far."""
    ticks = Path(f"/proc/{server}/stat").read_text().rpartition(")")[2].split()[11:13]
    with closing(sqlite3.connect(journal)) as db:
        (stored,) = db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
    return {
        "bytes sent to the model": Model.received,
        "ms of CPU": 1000 * sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"),
        "bytes stored": stored,
    }


def measure(url: str, server: int, journal: Path) -> None:
    next_turn = 1
    for turns in RANGES:
        for number in range(next_turn, turns.start):
            take_turn(url, number)
        before = totals(server, journal)
        for number in turns:
            take_turn(url, number)
        after = totals(server, journal)
        costs = ", ".join(f"{(after[name] - before[name]) / len(turns):.1f} {name}" for name in after)
        print(f"Each of turns {turns[0]} to {turns[-1]}: {costs}", flush=True)
        next_turn = turns.stop


def main(binary: Path) -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model, tempfile.TemporaryDirectory() as name:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        folder = Path(name)
        cluster = {
            "models": {"default": {"provider": "openai", "model": "mock", "base_url": f"http://127.0.0.1:{model.server_port}/v1"}},
            "agents": {"a": {"instructions": "Answer."}},
        }
        (folder / "cluster.yaml").write_text(json.dumps(cluster))
        serve: list[str | Path] = [binary, "serve", "--json", "--no-auth", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                assert server.stdout
                measure(json.loads(server.stdout.readline())["url"], server.pid, folder / ".convoke/journal.sqlite")
            finally:
                server.terminate()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
