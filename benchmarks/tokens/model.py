"""Serves a script as a Chat Completions endpoint on loopback, and records every call.

Replies leave in waves. A wave waits until every concurrent step has sent its request, so the record of which
requests were in flight together does not depend on the machine's speed.
"""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from trial import Broken

from tokens.chat import Json, Request, compact, completion
from tokens.script import Script

# After this long, a framework is taken to be running its steps one after another.
PATIENCE_S = 10
# A wave's replies leave this far apart, since a framework may list results in the order in which they came.
SPACING_S = 0.1


@dataclass(frozen=True)
class Call:
    wave: int
    label: str
    request: Request
    reply: Json


class Model:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.url = ""
        self.calls: list[Call] = []
        self.fault = ""
        self._wave = 0
        self._wave_size = 0
        self._changed = threading.Condition()

    def answer(self, request: Request) -> Json:
        with self._changed:
            wave = self._wave
            try:
                reply = self.script.reply(request)
            except Broken as error:
                self.fault = self.fault or str(error)
                self.calls.append(Call(wave, "refused", request, {}))
                raise
            if not self._labels(wave):
                self._wave_size = reply.concurrent
            self.calls.append(Call(wave, reply.label, request, reply.message))
            if len(self._labels(wave)) < self._wave_size:
                self._changed.wait_for(lambda: self._wave > wave, PATIENCE_S)
            self._wave = max(self._wave, wave + 1)
            self._changed.notify_all()
            position = self._labels(wave).index(reply.label)
        time.sleep(position * SPACING_S)
        return reply.message

    def _labels(self, wave: int) -> list[str]:
        return sorted(call.label for call in self.calls if call.wave == wave)


@contextmanager
def serve(script: Script) -> Iterator[Model]:
    model = Model(script)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = Request(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            try:
                status, (media_type, body) = 200, completion(request, model.answer(request))
            except Broken as error:
                status, media_type, body = 400, "application/json", compact({"error": {"message": str(error)}})
            self.send_response(status)
            self.send_header("Content-Type", media_type)
            self.send_header("Content-Length", str(len(body.encode())))
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        model.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield model
        finally:
            server.shutdown()
