"""Chat Completions requests and replies, and the plain text whose tokens are counted."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

Json = dict[str, Any]


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def message_text(message: Json) -> str:
    """Its content, and then each tool call's name and arguments. Call ids are left out."""
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(part["text"] for part in content)
    calls = [f"{call['function']['name']} {call['function']['arguments']}" for call in message.get("tool_calls") or []]
    return "\n".join([text, *calls] if text else calls)


def letters_and_digits(text: str) -> str:
    """What is left of a text however often it was quoted as JSON or indented."""
    return re.sub(r"\\+n|[^A-Za-z0-9]", "", text)


@dataclass(frozen=True)
class Request:
    body: Json

    @cached_property
    def text(self) -> str:
        """The tools, any response format, and then the messages in order."""
        parts = [("tool definition", compact(tool["function"])) for tool in self.body.get("tools") or []]
        if response_format := self.body.get("response_format"):
            parts.append(("response format", compact(response_format)))
        parts += [(message["role"], message_text(message)) for message in self.body["messages"]]
        return "".join(f"<{kind}>\n{text}\n" for kind, text in parts)

    @cached_property
    def _readable(self) -> str:
        return letters_and_digits(self.text)

    def contains(self, text: str) -> bool:
        return letters_and_digits(text) in self._readable

    def tool_named(self, name: str) -> str | None:
        """The name under which a tool is offered, which may start with its server's."""
        offered = (tool["function"]["name"] for tool in self.body.get("tools") or [])
        return next((each for each in offered if each == name or each.endswith(f"__{name}")), None)


def completion(request: Request, message: Json) -> tuple[str, str]:
    """The media type and body of the response that carries this message."""
    finish = "tool_calls" if message.get("tool_calls") else "stop"
    # Only an estimate, for the frameworks' own budgets. The benchmark counts tokens afterwards.
    read, written = len(request.text) // 5, len(message_text(message)) // 5
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    head = {"id": f"chatcmpl-{hash(request.text):x}", "created": 1, "model": request.body["model"]}
    if not request.body.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return "application/json", compact(head | {"object": "chat.completion", "choices": [choice], "usage": usage})
    chunks: list[Json] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        {"choices": [], "usage": usage},
    ]
    events = [compact(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    return "text/event-stream", "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
