"""The webhook that receives notices, and compares them with the runs' journals."""

import asyncio
import base64
import hmac
import json
import secrets
import time
from dataclasses import dataclass

from kills_findings import Findings
from loopback_http import Exchange, Json

STALL_S = 60


@dataclass(frozen=True)
class Notice:
    """The parts of a notice that every attempt must agree on."""

    kind: str
    run: str
    item: str | None


def notices_owed(run: str, journal: list[Json]) -> dict[str, Notice]:
    """The notices by their `webhook-id`."""
    owed = {}
    for entry in journal:
        if entry["type"] == "asked":
            owed[f"msg_{run}_{entry['seq']}"] = Notice("waiting", run, entry["item"])
        elif entry["type"] == "task_ended" and entry["task"] == "main":
            owed[f"msg_{run}_{entry['seq']}"] = Notice(entry["state"], run, None)
    return owed


class NoticeReceiver:
    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self.key = secrets.token_bytes(32)
        self.received: dict[str, Notice] = {}
        self.since_last_kill: set[str] = set()
        self.latest_seq_by_run: dict[str, int] = {}

    @property
    def secret(self) -> str:
        return "whsec_" + base64.b64encode(self.key).decode()

    async def receive(self, exchange: Exchange) -> None:
        require = self.findings.require
        notice_id = exchange.headers["webhook-id"]
        signed = f"{notice_id}.{exchange.headers['webhook-timestamp']}.".encode() + exchange.body
        signature = "v1," + base64.b64encode(hmac.digest(self.key, signed, "sha256")).decode()
        require(exchange.headers.get("webhook-signature") == signature, f"The notice {notice_id} is wrongly signed.")

        body = json.loads(exchange.body)
        item = body["data"]["item"]
        notice = Notice(body["type"], body["data"]["run"]["run"], item and item["id"])
        self.findings.counts["notices repeated" if notice_id in self.received else "notices received"] += 1
        require(self.received.setdefault(notice_id, notice) == notice, f"A repeat of the notice {notice_id} differs.")
        # This receiver always answers at once, so only a kill can excuse a repeat.
        require(notice_id not in self.since_last_kill, f"The notice {notice_id} was repeated with no kill between.")
        self.since_last_kill.add(notice_id)

        seq = int(notice_id.rpartition("_")[2])
        require(seq >= self.latest_seq_by_run.get(notice.run, 0), f"The notice {notice_id} came after a later one.")
        self.latest_seq_by_run[notice.run] = seq
        exchange.reply(200)

    async def expect_exactly(self, owed: dict[str, Notice]) -> None:
        """Waits for as long as notices keep arriving."""
        deadline = time.monotonic() + STALL_S
        while owed.keys() - self.received.keys() and time.monotonic() < deadline:
            before = len(self.received)
            await asyncio.sleep(0.2)
            if len(self.received) > before:
                deadline = time.monotonic() + STALL_S
        for notice_id in sorted(owed.keys() | self.received.keys()):
            expected, received = owed.get(notice_id), self.received.get(notice_id)
            self.findings.require(received == expected, f"The notice {notice_id} was {received}, not {expected}.")
