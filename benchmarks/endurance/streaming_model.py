"""A Chat Completions mock that streams whatever a script replies to each conversation."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from uuid import uuid4

from loopback_http import Exchange, Json, listen


class UnexpectedPrompt(Exception):
    """A script raises this for a conversation that Convoke should never have sent."""


@dataclass(frozen=True)
class ModelReply:
    text: str = ""
    calls: list[tuple[str, Json]] = field(default_factory=list)
    delay_s: float = 0
    """The time before the first piece."""
    piece_size: int = 40
    piece_gap_s: float = 0


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


async def serve_model(script: Callable[[Json], ModelReply], violations: list[str]) -> str:
    """Returns the base URL. The script is given each request's body."""

    async def complete(exchange: Exchange) -> None:
        try:
            reply = script(json.loads(exchange.body))
        except UnexpectedPrompt as error:
            violations.append(str(error))
            exchange.reply(400, {"error": {"message": str(error)}})
            return
        await stream(exchange, reply)

    return await listen(complete) + "/v1"


async def stream(exchange: Exchange, reply: ModelReply) -> None:
    head = {"id": "chatcmpl-mock", "object": "chat.completion.chunk", "created": 1, "model": "mock"}

    def send(delta: Json, finish_reason: str | None = None) -> None:
        exchange.send_event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    await asyncio.sleep(reply.delay_s)
    exchange.start_events()
    for start in range(0, len(reply.text), reply.piece_size):
        send({"content": reply.text[start : start + reply.piece_size]})
        await asyncio.sleep(reply.piece_gap_s)
    for index, (name, arguments) in enumerate(reply.calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": index, "id": f"call_{uuid4().hex[:12]}", "type": "function", "function": function}
        send({"tool_calls": [call]})
    send({}, "tool_calls" if reply.calls else "stop")
    usage = {"prompt_tokens": len(exchange.body) // 4, "completion_tokens": 10 + len(reply.text) // 4}
    exchange.send_event(head | {"choices": [], "usage": usage})
    exchange.end_events()
