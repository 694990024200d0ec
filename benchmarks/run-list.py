"""Times the console's list and search over a store of 100,000 runs: `python3 benchmarks/run-list.py BINARY`."""

import json
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, unquote
from urllib.request import ProxyHandler, build_opener

RUNS = 100_000
REQUEST = "请核对华东区上个月的退款记录，并说明原因。Check last month's refunds, and say why each was made. " * 9
SEARCHES = [f"订单{RUNS // 2:016}", "退款 refunds", "没有这句话"]


def copy_run(journal: Path) -> None:
    """Copies the store's one run, with all its rows, under ever older ids. Each has its own thread and text."""
    with closing(sqlite3.connect(journal)) as db, db:
        db.execute("CREATE TEMP TABLE copies (copy TEXT)")
        db.executemany("INSERT INTO copies VALUES (?)", ((f"{number:016}",) for number in range(1, RUNS)))
        for table in ("runs", "events", "tasks", "run_texts"):
            rest = ", ".join(column[1] for column in db.execute(f"PRAGMA table_info({table})").fetchall()[1:])
            db.execute(f"INSERT INTO {table} SELECT copy, {rest} FROM copies, {table}")
        db.execute("UPDATE runs SET thread = id")
        db.execute("UPDATE run_texts SET text = text || ' 订单' || run")


def main(binary: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "cluster.yaml").write_text("workflows: {w: {steps: {a: {emit: done}}}}")
        subprocess.run([binary, "run", "--quiet", REQUEST], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        copy_run(folder / ".convoke/journal.sqlite")
        serve: list[str | Path] = [binary, "serve", "--json", "--no-auth", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                assert server.stdout
                url, opener = json.loads(server.stdout.readline())["url"], build_opener(ProxyHandler({}))
                searches = [f"{page}?q={quote(words)}" for page in ("/runs", "/v1/runs", "/") for words in SEARCHES]
                for path in ["/runs", "/runs?state=failed", f"/runs?before={RUNS // 2:016}", "/usage", *searches]:
                    times = []
                    for _ in range(10):
                        began = time.perf_counter()
                        opener.open(url + path).read()
                        times.append(1000 * (time.perf_counter() - began))
                    print(f"{unquote(path)}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms")
            finally:
                server.terminate()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
