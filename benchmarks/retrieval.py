"""Measures the `knowledge` server through its MCP tool.

    retrieval.py BINARY xquad FOLDER    recall on xquad.en.json and xquad.zh.json in FOLDER
    retrieval.py BINARY scale           time and memory for 100,000 passages, with synthetic vectors
"""

import hashlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate
from pathlib import Path
from typing import Any

FILES = 1_000
PASSAGES_PER_FILE = 100
DIMENSIONS = 384


class Server:
    """A project with one folder of documents, and `convoke toolbox knowledge` on it."""

    def __init__(self, binary: str, project: Path, embeddings: object) -> None:
        self.binary = binary
        self.project = project
        cluster = {
            "embeddings": embeddings,
            "mcp_servers": {"docs": {"builtin": "knowledge", "root": "docs"}},
            "agents": {"reader": {"instructions": "Search.", "tools": ["docs"]}},
        }
        (project / "cluster.yaml").write_text(json.dumps(cluster))
        self.index_seconds = self.index()
        command = [binary, "toolbox", "knowledge", "--root", "docs"]
        self.process = subprocess.Popen(command, cwd=project, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        client = {"name": "benchmark", "version": "1"}
        self.request("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client})
        self.send({"method": "notifications/initialized"})

    def index(self) -> float:
        started = time.perf_counter()
        subprocess.run([self.binary, "knowledge", "index"], cwd=self.project, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started

    def send(self, message: dict[str, object]) -> None:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def request(self, method: str, params: dict[str, object]) -> Any:
        self.send({"id": 1, "method": method, "params": params})
        assert self.process.stdout
        return json.loads(self.process.stdout.readline())["result"]

    def search(self, query: str) -> list[str]:
        result = self.request("tools/call", {"name": "search", "arguments": {"query": query, "limit": 5}})
        found = json.loads(result["content"][0]["text"])
        assert "incomplete" not in found, found["incomplete"]
        return [passage["source"] for passage in found["passages"]]

    def peak_mebibytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) // 1024

    def close(self) -> None:
        self.process.communicate()


def xquad(binary: str, folder: Path) -> None:
    """Each paragraph is a file. A question is recalled if one of the five passages is from its paragraph."""
    paragraphs = {}
    for language in ["en", "zh"]:
        articles = json.loads((folder / f"xquad.{language}.json").read_text())["data"]
        paragraphs[language] = [paragraph for article in articles for paragraph in article["paragraphs"]]
    mixed = [pair[index % 2] for index, pair in enumerate(zip(*paragraphs.values(), strict=True))]
    for language, documents in {"mixed": mixed, **paragraphs}.items():
        with tempfile.TemporaryDirectory() as name:
            project = Path(name)
            (project / "docs").mkdir()
            # A name of letters cannot match a number in a question.
            sources = [f"x{index}x.txt" for index in range(len(documents))]
            for source, paragraph in zip(sources, documents, strict=True):
                (project / "docs" / source).write_text(paragraph["context"])
            for embeddings in ["none", "local"]:
                server = Server(binary, project, embeddings)
                for asked_in, asked in paragraphs.items():
                    results = [
                        (source, server.search(question["question"]))
                        for source, paragraph in zip(sources, asked, strict=True)
                        for question in paragraph["qas"]
                    ]
                    in_five = statistics.mean(source in found for source, found in results)
                    first = statistics.mean(found[:1] == [source] for source, found in results)
                    print(f"questions {asked_in}, documents {language}, embeddings {embeddings}: {in_five:.1%} ({first:.1%})")
                print(f"  indexed in {server.index_seconds:.1f} s, {server.peak_mebibytes()} MiB", flush=True)
                server.close()


class SyntheticVectors(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        vectors = [[byte - 128 for byte in hashlib.shake_128(text.encode()).digest(DIMENSIONS)] for text in texts]
        body = json.dumps({"data": [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def scale(binary: str) -> None:
    """Passages have 110 words out of 50,000, and queries 8, both with Zipf's distribution."""
    generator = random.Random(1)
    words = ["".join(generator.choices("bcdfghklmnprtaeiou", k=6)) for _ in range(50_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def text(count: int) -> str:
        return " ".join(generator.choices(words, cum_weights=weights, k=count))

    def document() -> str:
        return "\n\n".join(text(110) for _ in range(PASSAGES_PER_FILE))

    model = ThreadingHTTPServer(("127.0.0.1", 0), SyntheticVectors)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as name:
        project = Path(name)
        (project / "docs").mkdir()
        for index in range(FILES):
            (project / "docs" / f"{index}.txt").write_text(document())
        server = Server(binary, project, {"model": "synthetic", "base_url": f"http://127.0.0.1:{model.server_port}"})
        times = []
        for _ in range(201):
            started = time.perf_counter()
            assert len(server.search(text(8))) == 5
            times.append(1000 * (time.perf_counter() - started))
        size = sum(file.stat().st_size for file in (project / ".convoke" / "knowledge").iterdir())
        print(f"indexed in {server.index_seconds:.0f} s, {size >> 20} MiB on disk")
        print(f"first search {times[0]:.0f} ms, then median {statistics.median(times[1:]):.0f} ms, longest {max(times[1:]):.0f} ms")
        print(f"peak memory {server.peak_mebibytes()} MiB")
        (project / "docs" / "0.txt").write_text(document())
        print(f"indexed again after one file changed in {server.index():.2f} s")
        server.close()


if __name__ == "__main__":
    match sys.argv[1:]:
        case [binary, "xquad", folder]:
            xquad(str(Path(binary).resolve()), Path(folder))
        case [binary, "scale"]:
            scale(str(Path(binary).resolve()))
        case _:
            sys.exit(__doc__)
