"""An MCP server on Streamable HTTP, which outlives Convoke as a real outside service does."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from uuid import uuid4

from loopback_http import Exchange, Json, listen


@dataclass(frozen=True)
class Tool:
    """A tool that takes one argument, `id`, and returns text."""

    name: str
    read_only: bool
    call: Callable[[str], Awaitable[str]]

    def listing(self) -> Json:
        return {
            "name": self.name,
            "description": f"Does a {self.name}.",
            "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
            "annotations": {"readOnlyHint": self.read_only},
        }


async def serve_tools(tools: list[Tool], begins_sessions: bool = False) -> str:
    """Returns the server's URL."""
    by_name = {tool.name: tool for tool in tools}

    async def outcome(method: str, params: Json) -> Json:
        match method:
            case "initialize":
                info = {"name": "endurance", "version": "1.0.0"}
                return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
            case "ping":
                return {"result": {}}
            case "tools/list":
                return {"result": {"tools": [tool.listing() for tool in tools]}}
            case "tools/call":
                text = await by_name[params["name"]].call(params["arguments"]["id"])
                return {"result": {"content": [{"type": "text", "text": text}]}}
            case _:
                return {"error": {"code": -32601, "message": "Method not found"}}

    async def handle(exchange: Exchange) -> None:
        if exchange.method != "POST":
            exchange.reply(405)
            return
        request = json.loads(exchange.body)
        if "id" not in request:
            exchange.reply(202)
            return
        answer = await outcome(request["method"], request.get("params") or {})
        headers = {"mcp-session-id": uuid4().hex} if begins_sessions and request["method"] == "initialize" else {}
        exchange.reply(200, {"jsonrpc": "2.0", "id": request["id"]} | answer, headers)

    return await listen(handle) + "/mcp"
