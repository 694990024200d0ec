"""Serves public/ on loopback, and passes /api/ to api.py, which is read afresh for each request.

Usage: python3 server.py PORT.
"""

import json
import runpy
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path.startswith("/api/"):
            self.call_api()
        else:
            super().do_GET()

    def call_api(self) -> None:
        try:
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
            status, value = runpy.run_path("api.py")["handle"](self.command, self.path, body)
            reply = json.dumps(value)
        except Exception as error:  # noqa: BLE001 - The tester should see whatever went wrong.
            status, reply = 500, json.dumps({"error": repr(error)})
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(reply.encode())

    do_POST = do_PUT = do_DELETE = call_api


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), partial(Handler, directory="public"))
    print(f"http://127.0.0.1:{server.server_port}/")
    server.serve_forever()
