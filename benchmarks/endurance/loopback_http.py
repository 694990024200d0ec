"""Just enough HTTP/1.1 for the mocks and the client, which share one event loop so that they use little CPU."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
CONNECTION_LOST = (ConnectionError, asyncio.IncompleteReadError)


async def read_head(reader: asyncio.StreamReader) -> tuple[list[str], dict[str, str]]:
    """The words of the first line, and the headers by their names in lower case."""
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    fields = (line.partition(":") for line in lines)
    return first.split(), {name.lower(): value.strip() for name, _, value in fields}


async def read_pieces(reader: asyncio.StreamReader, headers: dict[str, str]) -> AsyncIterator[bytes]:
    """A body as it arrives. One that is cut short raises an error."""
    if headers.get("transfer-encoding") != "chunked":
        yield await reader.readexactly(int(headers.get("content-length", 0)))
        return
    while size := int(await reader.readuntil(b"\r\n"), 16):
        yield (await reader.readexactly(size + 2))[:-2]
    await reader.readexactly(2)


async def read_body(reader: asyncio.StreamReader, headers: dict[str, str]) -> bytes:
    return b"".join([piece async for piece in read_pieces(reader, headers)])


@dataclass(frozen=True)
class Exchange:
    """A request that a mock has received whole, and the means to answer it."""

    method: str
    headers: dict[str, str]
    body: bytes
    writer: asyncio.StreamWriter

    def reply(self, status: int, value: Json | None = None, headers: dict[str, str] | None = None) -> None:
        body = "" if value is None else json.dumps(value)
        fields = {"content-type": "application/json", "content-length": str(len(body))} | (headers or {})
        head = "".join(f"{name}: {text}\r\n" for name, text in fields.items())
        self._write(f"HTTP/1.1 {status} \r\n{head}\r\n{body}")

    def start_events(self) -> None:
        self._write("HTTP/1.1 200 \r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")

    def send_event(self, value: Json) -> None:
        event = f"data: {json.dumps(value)}\n\n"
        self._write(f"{len(event):x}\r\n{event}\r\n")

    def end_events(self) -> None:
        self._write("e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n")

    def _write(self, text: str) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError("The client has gone.")
        self.writer.write(text.encode("ascii"))


async def listen(handle: Callable[[Exchange], Awaitable[None]]) -> str:
    """Serves on a free loopback port for as long as the event loop runs, and returns the URL."""

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Python 3.11 logs a handler that ends by being canceled, as each open one is at exit.
        with suppress(*CONNECTION_LOST, asyncio.CancelledError):
            while True:
                words, headers = await read_head(reader)
                await handle(Exchange(words[0], headers, await read_body(reader, headers), writer))
        writer.close()

    server = await asyncio.start_server(converse, "127.0.0.1", 0, backlog=1024)
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
