"""Calls the HTTP API of `convoke serve` as an application would."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from loopback_http import Json, read_body, read_head, read_pieces
from serve_process import ServeProcess


class ApiError(Exception):
    def __init__(self, request: str, status: int, body: bytes) -> None:
        super().__init__(f"{request} gave {status}: {body[:300].decode(errors='replace')}")
        self.status = status


@dataclass(frozen=True)
class ServerEvent:
    name: str
    id: str | None
    data: Json


@dataclass(frozen=True)
class ApiClient:
    """Opens a connection for each request, and never repeats one."""

    server: ServeProcess
    user: str | None = None

    async def fetch(self, path: str, body: Json | None = None, key: str | None = None) -> bytes:
        """A POST if there is a body, and otherwise a GET."""
        async with self._request(path, body, {"Idempotency-Key": key}) as (reader, headers):
            return await read_body(reader, headers)

    async def json(self, path: str, body: Json | None = None, key: str | None = None) -> Any:
        return json.loads(await self.fetch(path, body, key))

    async def events(self, path: str, last_id: str | None = None) -> AsyncGenerator[ServerEvent, None]:
        async with self._request(path, None, {"Last-Event-ID": last_id}) as (reader, headers):
            unread = b""
            async for piece in read_pieces(reader, headers):
                *blocks, unread = (unread + piece).split(b"\n\n")
                for event in filter(None, map(parse_event, blocks)):
                    yield event

    @asynccontextmanager
    async def _request(
        self, path: str, body: Json | None, optional_headers: dict[str, str | None]
    ) -> AsyncIterator[tuple[asyncio.StreamReader, dict[str, str]]]:
        method, sent = ("GET", "") if body is None else ("POST", json.dumps(body))
        fields = optional_headers | {
            "Host": f"127.0.0.1:{self.server.port}",
            "Authorization": f"Bearer {self.server.token}",
            "Convoke-User": self.user,
            "Content-Length": str(len(sent)),
        }
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value is not None)
        reader, writer = await asyncio.open_connection("127.0.0.1", self.server.port)
        try:
            writer.write(f"{method} {path} HTTP/1.1\r\n{head}\r\n{sent}".encode())
            words, headers = await read_head(reader)
            if not words[1].startswith("2"):
                raise ApiError(f"{method} {path}", int(words[1]), await read_body(reader, headers))
            yield reader, headers
        finally:
            writer.close()


def parse_event(block: bytes) -> ServerEvent | None:
    """Returns nothing for a comment, which only keeps the connection open."""
    lines = (line.partition(":") for line in block.decode().split("\n"))
    fields = {name: value.removeprefix(" ") for name, _, value in lines}
    if "data" not in fields:
        return None
    return ServerEvent(fields.get("event", "message"), fields.get("id"), json.loads(fields["data"]))
