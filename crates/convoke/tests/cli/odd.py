"""An MCP server of the older protocol, over stdio. `raw` replies with the text that it is given, valid or not.

`ask` waits for the file that `after` names. Then it asks `question`, if there is one, and replies with the answer.
"""

import json
import os
import queue
import sys
import threading
import time

LOCK = threading.Lock()
ANSWERS = {}


def send(text):
    with LOCK:
        print(text, flush=True)


def ask(request, args):
    with LOCK, open("started", "a", encoding="utf-8") as file:
        file.write("\n")
    while not os.path.exists(args["after"]):
        time.sleep(0.005)
    if "question" not in args:
        return "nothing to ask"
    answer = ANSWERS.setdefault(f"q{request['id']}", queue.Queue())
    params = {"message": args["question"], "requestedSchema": {"type": "object", "properties": {}}}
    send(json.dumps({"jsonrpc": "2.0", "id": f"q{request['id']}", "method": "elicitation/create", "params": params}))
    with LOCK, open("asked", "a", encoding="utf-8") as file:
        file.write("\n")
    return answer.get()["action"]


def answer(request):
    method, params = request["method"], request.get("params", {})
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}}
        result = json.dumps({"protocolVersion": "2025-06-18", **about})
    elif method == "tools/list":
        while os.path.exists("hang"):
            time.sleep(0.005)
        tool = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        result = json.dumps({"tools": [{"name": name, **tool} for name in ("raw", "ask")]})
    elif method != "tools/call":
        return send(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "no"}}))
    elif params["name"] == "raw":
        result = params["arguments"]["result"]
    else:
        result = json.dumps({"content": [{"type": "text", "text": ask(request, params["arguments"])}]})
    return send(f'{{"jsonrpc": "2.0", "result": {result}, "id": {json.dumps(request["id"])}}}')


for line in sys.stdin:
    message = json.loads(line)
    if "method" not in message:
        ANSWERS[message["id"]].put(message["result"])
    elif "id" in message:
        threading.Thread(target=answer, args=(message,), daemon=True).start()
