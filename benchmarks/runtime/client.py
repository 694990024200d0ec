"""An HTTP/1.1 client for JSON over one kept-alive connection, light enough to share the cores with the server."""

import asyncio
import json
from dataclasses import dataclass

from trial import Broken, Json


@dataclass(frozen=True)
class Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    headers: str

    @staticmethod
    async def open(port: int, token: str) -> "Connection":
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        return Connection(reader, writer, f"Host: 127.0.0.1:{port}\r\nAuthorization: Bearer {token}\r\n")

    async def ask(self, path: str, body: Json | None = None) -> Json:
        """A POST if there is a body, and otherwise a GET."""
        method, sent = ("GET", "") if body is None else ("POST", json.dumps(body))
        request = f"{method} {path} HTTP/1.1\r\n{self.headers}Content-Length: {len(sent)}\r\n\r\n{sent}"
        self.writer.write(request.encode())
        head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        _, sized, rest = head.partition(b"\ncontent-length:")
        reply = await self.reader.readexactly(int(rest.partition(b"\r")[0])) if sized else b""
        if not sized or not head.startswith(b"http/1.1 2"):
            raise Broken(f"{method} {path} gave {head[9:12].decode()} {reply[:300]!r}")
        return dict(json.loads(reply))

    def close(self) -> None:
        self.writer.close()
