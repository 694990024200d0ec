"""The outside service that gets the held writes. It records every payment, and drops no repeat."""

import asyncio
import random
from collections import defaultdict

from kills_findings import Findings
from tool_server import Tool, serve_tools


class Bank:
    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.approved: set[str] = set()
        """The payments whose approval the server may have received."""
        self.paid_by_thread: defaultdict[str, list[str]] = defaultdict(list)

    async def serve(self) -> str:
        return await serve_tools([Tool("pay", False, self.pay), Tool("look_up", True, self.look_up)])

    def has_paid(self, payment: str) -> bool:
        return payment in self.paid_by_thread[payment.partition("/")[0]]

    async def pay(self, payment: str) -> str:
        self.findings.require(payment in self.approved, f"The write {payment} was sent before it was approved.")
        self.findings.require(not self.has_paid(payment), f"The write {payment} was sent twice.")
        self.paid_by_thread[payment.partition("/")[0]].append(payment)
        self.findings.counts["writes received"] += 1
        # A kill during this pause leaves a write that was made, but whose result was lost.
        await asyncio.sleep(random.uniform(0, 0.01))
        return "Paid."

    async def look_up(self, order: str) -> str:
        return f"The order {order} exists."
