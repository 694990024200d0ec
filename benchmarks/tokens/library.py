"""The MCP server that every framework uses, on stdio. It makes up a document for any query or id."""

import json
import sys
from typing import Any

from tokens.texts import prose

PASSAGES, PASSAGE_WORDS, DOCUMENT_WORDS = 5, 150, 1800
PROTOCOLS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")


def document_id(query: str, rank: int) -> str:
    return f"{query.lower().replace(' ', '-')}-{rank}"


def search(query: str) -> str:
    ids = (document_id(query, rank) for rank in range(1, PASSAGES + 1))
    return "\n\n".join(prose(f"From the document {each}", PASSAGE_WORDS) for each in ids)


def read(document: str) -> str:
    return prose(f"Document {document}", DOCUMENT_WORDS)


def call(tool: str, arguments: dict[str, str]) -> str:
    return search(arguments["query"]) if tool == "search" else read(arguments["id"])


def tool_spec(name: str, description: str, parameter: str) -> dict[str, Any]:
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": True}}


TOOLS = [
    tool_spec(
        "search", "Search the company's documents. Returns the best passages, with their documents' ids.", "query"
    ),
    tool_spec("read", "Return the whole text of the document with this id.", "id"),
]


def answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    match method:
        case "initialize":
            protocol = params["protocolVersion"] if params["protocolVersion"] in PROTOCOLS else PROTOCOLS[0]
            server = {"name": "library", "version": "1.0.0"}
            return {"result": {"protocolVersion": protocol, "capabilities": {"tools": {}}, "serverInfo": server}}
        case "ping":
            return {"result": {}}
        case "tools/list":
            return {"result": {"tools": TOOLS}}
        case "tools/call":
            return {"result": {"content": [{"type": "text", "text": call(params["name"], params["arguments"])}]}}
        case _:
            return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for line in sys.stdin:
        message = json.loads(line)
        if "id" in message:
            reply = answer(message["method"], message.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
