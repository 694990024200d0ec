"""An MCP server with awkward habits, for tests.

It serves stdio or, given `http`, Streamable HTTP on a port that it writes to the file `port`. MODERN makes it
speak 2026-07-28, and OAUTH makes it its own authorization server. Tests steer it with files in its folder,
and read what it was sent in `log`.
"""

import base64
import hashlib
import json
import os
import queue
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlparse

MODERN = "MODERN" in os.environ
LOCK = threading.Lock()
ANSWERS = queue.Queue()
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
FIELDS = {"size": {"type": "integer"}, "gift": {"type": "boolean", "default": False}}
QUESTION = {"message": "哪个尺码？", "requestedSchema": {"type": "object", "properties": FIELDS, "required": ["size"]}}
ASKING = {"q": {"method": "elicitation/create", "params": QUESTION}}
TOOLS = ["pid", "hang", "junk", "flood", "huge", "die", "ask", "grow", "image", "progress", "fault", "task", "token"]
TOOLS += os.environ.get("MORE_TOOLS", "").split()


def log(line):
    with LOCK, open("log", "a", encoding="utf-8") as file:
        file.write(line + "\n")


def setting(name, default):
    """Returns the text of a test's file. It is empty for a moment while a test writes it, and a test may remove it at any time."""
    try:
        return Path(name).read_text() or default
    except FileNotFoundError:
        return default


def send(message):
    with LOCK:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def task(**more):
    status = setting("task", "working")
    times = {"createdAt": "2026-01-01T00:00:00Z", "lastUpdatedAt": "2026-01-01T00:00:00Z", "ttlMs": None}
    payload = {"input_required": {"inputRequests": ASKING}, "completed": {"result": text("built")}}.get(status, {})
    return {"taskId": "t1", "status": status, "pollIntervalMs": 20, **times, **payload, **more}


def call(name, params, token):
    progress = {"progressToken": params.get("_meta", {}).get("progressToken"), "progress": 1, "total": 2}
    if name == "hang":
        time.sleep(600)
    if name == "token":
        log(f"sent {token}")
    if name == "junk":
        with LOCK:
            os.write(1, b'Starting up...\n\xff\xfe\n{"not": "rpc"}\n[1, 2\n')
    for _ in range({"flood": 20_000, "progress": 1}.get(name, 0)):
        send({"method": "notifications/progress", "params": {**progress, "message": "halfway"}})
        sys.stderr.write("noise " * 100 + "\n")
    for _ in range(2_000 * (name == "nag")):
        send({"id": 0, "method": "ping"})
    if name == "progress":
        # The answer to a ping shows that the client has read the progress. It may skip progress that comes with the result.
        send({"id": "p", "method": "ping"})
        ANSWERS.get()
        time.sleep(0.2)
    if name == "huge":
        return text("x" * (17 << 20))
    if name == "refuse":
        return {**text("the cart is empty"), "isError": True}
    if name == "die":
        os._exit(9)
    if name == "ask" and MODERN:
        if "inputResponses" in params:
            return text([params["requestState"], params["inputResponses"]["q"]])
        return {"resultType": "input_required", "inputRequests": ASKING, "requestState": "step-1"}
    if name == "ask":
        send({"id": "e", **ASKING["q"]})
        return text(ANSWERS.get())
    if name == "grow":
        TOOLS.append("grown")
        send({"method": "notifications/tools/list_changed"})
    if name == "image":
        return {"content": [*text("A chart.")["content"], {"type": "image", "data": PNG, "mimeType": "image/png"}]}
    if name == "task":
        return task(resultType="task", status="working")
    return text({"pid": os.getpid(), "token": f"got {token}"}.get(name, name))


def answer(request, token=None):
    method, params = request["method"], request.get("params", {})
    log(f"{method} {params.get('name', '')}".strip())
    capabilities = {"tools": {"listChanged": not MODERN}}
    cache = {"ttlMs": 0, "cacheScope": "private"}
    if method == "server/discover" and "FRAGILE" in os.environ:
        os._exit(1)
    if method == "server/discover" and MODERN:
        result = {"supportedVersions": ["2026-07-28"], "capabilities": capabilities, **cache}
    elif method == "initialize":
        result = {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": {"name": "lab", "version": "1"}}
    elif method == "tools/list":
        while Path("hold-list").exists():
            time.sleep(0.01)
        about = {"description": os.environ.get("ABOUT", ""), "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        names = [*TOOLS, "private"] if token else TOOLS
        result = {"tools": [{"name": name, **about} for name in names if "EMPTY" not in os.environ], **cache}
    elif method == "tools/call" and params["name"] != "fault":
        result = call(params["name"], params, token)
    elif method.startswith("tasks/"):
        if method == "tasks/update":
            log(json.dumps(params["inputResponses"]))
            Path("task").write_text("completed")
        result = task() if method == "tasks/get" else {}
    else:
        return {"id": request.get("id"), "error": {"code": -32001 if method == "tools/call" else -32601, "message": "it went wrong"}}
    return {"id": request["id"], "result": {"resultType": "complete", **result} if MODERN else result}


class Http(BaseHTTPRequestHandler):
    issued, challenge = 0, ""

    def log_message(self, *_):
        pass

    def reply(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in {"content_type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(b"" if body is None else json.dumps(body).encode())

    def do_DELETE(self):
        self.reply(200)

    def do_GET(self):
        url, base = urlparse(self.path), f"http://{self.headers['host']}"
        query = dict(parse_qsl(url.query))
        if url.path.startswith("/.well-known/oauth-protected-resource"):
            return self.reply(200, {"resource": f"{base}/mcp", "authorization_servers": [base]})
        if url.path == "/.well-known/oauth-authorization-server":
            ends = {f"{name}_endpoint": f"{base}/{name}" for name in ("authorization", "token", "registration")}
            return self.reply(200, {"issuer": base, "code_challenge_methods_supported": ["S256"], "response_types_supported": ["code"], **ends})
        if url.path == "/authorization":
            Http.challenge = query["code_challenge"]
            return self.reply(302, location=f"{query['redirect_uri']}?code=c&state={query['state']}")
        return self.reply(405)

    def token(self, form):
        log(f"grant {form['grant_type']}")
        proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest()).rstrip(b"=").decode()
        secret = form.get("client_secret") or base64.b64decode(self.headers.get("authorization", "")[6:]).decode().split(":")[-1]
        if secret != "client-secret" or (form["grant_type"] == "authorization_code" and proof != Http.challenge):
            return self.reply(400, {"error": "invalid_client"})
        with LOCK:
            Http.issued += 1
            token = f"access-token-{Http.issued}"
        refresh = {} if Path("no-refresh").exists() or form["grant_type"] == "client_credentials" else {"refresh_token": "refresh-token"}
        seconds = setting("lifetime", None)
        lifetime = {"expires_in": int(seconds)} if seconds else {}
        return self.reply(200, {"access_token": token, "token_type": "Bearer", **refresh, **lifetime})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        if self.path == "/token":
            return self.token(dict(parse_qsl(body)))
        request, token = json.loads(body), self.headers.get("authorization", "")
        if self.path == "/registration":
            return self.reply(201, {**request, "client_id": "client", "client_secret": "client-secret"})
        if self.path != "/mcp":
            return self.reply(404)
        revoked = setting("revoked", "").split()
        is_guarded_call = request["method"] == "tools/call" and Path("calls-need-login").exists()
        needs_login = "OAUTH" in os.environ or Path("needs-login").exists() or is_guarded_call
        if needs_login and (not token.startswith("Bearer access-token-") or token[7:] in revoked):
            metadata = f"http://{self.headers['host']}/.well-known/oauth-protected-resource/mcp"
            return self.reply(401, www_authenticate=f'Bearer resource_metadata="{metadata}"')
        session = setting("session", "first")
        if self.headers.get("mcp-session-id", session) != session:
            log(f"unknown session {request['method']}")
            status, *body = json.loads(setting("unknown", "[404]"))
            return self.reply(status, *({"id": request.get("id"), **fields} for fields in body))
        if "id" not in request:
            return self.reply(202)
        if Path("failing").exists() and request["method"].startswith("tools/"):
            return self.reply(500)
        refusal = Path("refuse-" + request["method"].replace("/", "-"))
        if refusal.exists() and refusal.read_text():
            status = int(refusal.read_text())
            refusal.unlink()
            return self.reply(status)
        if Path("down").exists() and request["method"] == "tasks/get":
            log("refused a poll")
            return self.reply(502)
        has_session = not MODERN or (request["method"] == "initialize" and Path("has-sessions").exists())
        return self.reply(200, {"jsonrpc": "2.0", **answer(request, token)}, **({"mcp_session_id": session} if has_session else {}))


if sys.argv[1:] == ["http"]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Http)
    Path("port").write_text(f"{server.server_port}\n")
    server.serve_forever()
for line in sys.stdin.buffer:
    message = json.loads(line)
    if "method" not in message:
        ANSWERS.put(message.get("result"))
    elif "id" in message and "SERIAL" in os.environ:
        send(answer(message))
    elif "id" in message:
        threading.Thread(target=lambda request=message: send(answer(request)), daemon=True).start()
    else:
        log(message["method"])
os._exit(0)
