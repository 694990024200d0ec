"""An MCP server over stdio for tests. It records what it does in files in its working folder.

`calls` gets a line for every call, and `paid` one for every write. `pids` and `ended` get the
process id when the server starts and when its input ends.

Any call takes these arguments, which act after its work is done and before it replies:
`seconds` sleeps, `hold` waits until the file of that name exists, and `die` ends the server.

The variable MORE_TOOLS adds read-only tools, BROKEN_LIST makes listing the tools fail, and
STUBBORN keeps the server running after its input ends.
"""

import json
import os
import sys
import threading
import time

LOCK = threading.Lock()
CALLS_IN_PROGRESS = []
READS = ["echo", "get_order", "get_stock", "flaky", "text", "env"]
ORDERS = {"A1": {"status": "paid", "skus": ["X1", "Y2"]}, "A2": {"status": "unpaid", "skus": []}}


def append(name, line):
    with LOCK, open(name, "a", encoding="utf-8") as file:
        file.write(line + "\n")


def work(tool, args):
    if tool in ("pay", "refund", "put"):
        append("paid", f"{'' if tool == 'pay' else tool + ' '}{args['amount']}")
        return {"done": args["amount"]}
    if tool == "get_order":
        return ORDERS[args["id"]]
    if tool == "get_stock":
        return {"sku": args["sku"], "available": {"X1": 25, "Y2": 0}[args["sku"]]}
    if tool == "flaky":
        if not os.path.exists(args["until"]):
            if args.get("mend"):
                append(args["until"], "")
            raise LookupError("out of order")
        return "mended"
    if tool == "text":
        return args["text"] * args.get("times", 1)
    if tool == "env":
        return dict(os.environ)
    return args.get("value")


def call(tool, args):
    try:
        value = work(tool, args)
        text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
        result = {"content": [{"type": "text", "text": text}]}
    except LookupError as error:
        result = {"content": [{"type": "text", "text": f"no: {error}"}], "isError": True}
    append("calls", f"{tool} {json.dumps(args, ensure_ascii=False)}")
    CALLS_IN_PROGRESS.pop()
    time.sleep(args.get("seconds", 0))
    while "hold" in args and not os.path.exists(args["hold"]):
        time.sleep(0.005)
    if args.get("die"):
        print("the shop has burnt down", file=sys.stderr, flush=True)
        os._exit(7)
    return result


def tools():
    paying = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}
    reads = [
        {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        for name in READS + os.environ.get("MORE_TOOLS", "").split()
    ]
    writes = [
        {"name": name, "inputSchema": paying, "annotations": {"idempotentHint": name == "put"}}
        for name in ("pay", "refund", "put")
    ]
    return reads + writes


def answer(request):
    method, params = request["method"], request.get("params", {})
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}
        reply = {"result": {"protocolVersion": "2025-06-18", **about}}
    elif method == "tools/list" and "BROKEN_LIST" in os.environ:
        print("the catalogue is on fire", file=sys.stderr, flush=True)
        reply = {"error": {"code": -32603, "message": "no catalogue"}}
    elif method == "tools/list":
        reply = {"result": {"tools": tools()}}
    elif method == "tools/call":
        reply = {"result": call(params["name"], params.get("arguments", {}))}
    else:
        reply = {"error": {"code": -32601, "message": "no such method"}}
    with LOCK:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)


append("pids", str(os.getpid()))
for line in sys.stdin.buffer:
    message = json.loads(line)
    if "id" in message and "method" in message:
        if message["method"] == "tools/call":
            CALLS_IN_PROGRESS.append(message)
        threading.Thread(target=answer, args=(message,), daemon=True).start()
while CALLS_IN_PROGRESS:
    time.sleep(0.001)
append("ended", str(os.getpid()))
while "STUBBORN" in os.environ:
    time.sleep(1)
