"""Hands events to the open long connections, until each is acknowledged."""

import asyncio
import contextlib
import itertools
import time
from dataclasses import dataclass, field

from aiohttp import web

ACK_SECONDS = 3
CONNECT_SECONDS = 10


@dataclass(eq=False)
class Delivery:
    payload: dict
    attempts: int = 0
    due: float = 0
    socket: web.WebSocketResponse | None = None
    answer: asyncio.Future = field(default_factory=asyncio.Future)


class Deliveries:
    def __init__(self, send):
        """`send(socket, delivery, receipt)` writes an event. Its acknowledgement must quote the receipt, a number."""
        self.send = send
        self.transports = {}
        self.pending = []
        self.receipts = {}
        self.turns = itertools.count()
        self.changed = asyncio.Event()
        self.connected = asyncio.Event()

    def add(self, payload, attempts=0):
        self.pending.append(Delivery(payload, attempts))
        self.changed.set()

    async def ask(self, payload):
        """Sends a click, which neither platform retries. Returns its acknowledgement, or None."""
        delivery = Delivery(payload)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                while not self.transports:
                    await self.connected.wait()
            await self.attempt(delivery)
            return await asyncio.wait_for(delivery.answer, ACK_SECONDS)
        except TimeoutError:
            return None

    def acknowledge(self, receipt, answer):
        delivery = self.receipts[receipt]
        if not delivery.answer.done():
            delivery.answer.set_result(answer)
        if delivery in self.pending:
            self.pending.remove(delivery)

    @contextlib.contextmanager
    def connection(self, socket, transport):
        self.transports[socket] = transport
        self.connected.set()
        self.changed.set()
        try:
            yield
        finally:
            self.forget(socket)

    def drop(self):
        for socket, transport in list(self.transports.items()):
            transport.abort()
            self.forget(socket)

    def forget(self, socket):
        self.transports.pop(socket, None)
        if not self.transports:
            self.connected.clear()
        for delivery in self.pending:
            if delivery.socket is socket:
                delivery.due = 0
        self.changed.set()

    async def attempt(self, delivery):
        # The platforms pick at random. Taking turns makes sure that a repeat reaches another server.
        sockets = list(self.transports)
        delivery.socket = sockets[next(self.turns) % len(sockets)]
        delivery.due = time.monotonic() + ACK_SECONDS
        receipt = len(self.receipts) + 1
        self.receipts[receipt] = delivery
        with contextlib.suppress(ConnectionError):
            await self.send(delivery.socket, delivery, receipt)
        delivery.attempts += 1

    async def run(self):
        while True:
            self.changed.clear()
            for delivery in self.pending.copy():
                if self.transports and delivery.due <= time.monotonic() and not delivery.answer.done():
                    await self.attempt(delivery)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.25 if self.pending else None):
                    await self.changed.wait()
