"""One person's thread under kills: they send messages, decide the inbox's items, and never give up."""

import asyncio
import base64
import random
from dataclasses import dataclass, field
from typing import Any

from api_client import ApiClient, ApiError
from kills_bank import Bank
from kills_findings import Findings
from kills_script import attachments, message_text
from loopback_http import CONNECTION_LOST, Json

ENDED = {"completed", "failed", "canceled"}


@dataclass
class Customer:
    thread: str
    target: str
    choices: random.Random
    api: ApiClient
    bank: Bank
    findings: Findings
    acknowledged_runs: list[str] = field(default_factory=list)
    """The run that each message went to."""
    decided_items: set[str] = field(default_factory=set)

    @property
    def dry_run(self) -> bool:
        return self.target == "helper"

    async def converse(self) -> None:
        """Each round opens a turn, and may send more messages without waiting for its end."""
        for _ in range(self.choices.randint(2, 3)):
            await self.send_message()
            pauses_s = [self.choices.uniform(0, 0.25) for _ in range(self.choices.randint(0, 2))]
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.send_after(pauses_s))
                tasks.create_task(self.attend_runs())
            await self.attend_runs()

    async def send_after(self, pauses_s: list[float]) -> None:
        for pause_s in pauses_s:
            await asyncio.sleep(pause_s)
            await self.send_message()

    async def send_message(self) -> None:
        number = len(self.acknowledged_runs) + 1
        files = [
            {"name": name, "base64": base64.b64encode(content).decode()}
            for name, content in attachments(self.thread, number).items()
        ]
        body: Json = {"input": message_text(self.thread, number), "attachments": files}
        # The run's route takes no `dry_run`, so a turn that it starts must inherit that.
        if self.acknowledged_runs and self.choices.random() < 0.5:
            path = f"/v1/runs/{self.acknowledged_runs[-1]}/messages"
        else:
            path = f"/v1/threads/{self.thread}/messages"
            body |= {"to": self.target, "dry_run": self.dry_run}
        key = f"{self.thread}/{number}"
        run = (await self.insist(path, body, key))["run"]
        self.acknowledged_runs.append(run)
        self.findings.counts["messages acknowledged"] += 1
        if self.choices.random() < 0.1:
            again = (await self.insist(path, body, key))["run"]
            self.findings.counts["messages repeated on purpose"] += 1
            self.findings.require(again == run, f"The message {key} went to {run}, but its repeat gave {again}.")

    async def insist(self, path: str, body: Json | None = None, key: str | None = None) -> Any:
        """Repeats a read, or a request with a key, until a server replies."""
        while True:
            await self.api.server.listening.wait()
            try:
                return await self.api.json(path, body, key)
            except CONNECTION_LOST:
                if key:
                    self.findings.counts["messages resent after a lost reply"] += 1
                await asyncio.sleep(0.005)

    async def attend_runs(self) -> None:
        """Decides items until every run of the thread has ended."""
        while True:
            runs = (await self.insist(f"/v1/threads/{self.thread}"))["runs"]
            unfinished = [run["run"] for run in runs if run["state"] not in ENDED]
            if not unfinished:
                return
            for item in (await self.insist(f"/v1/runs/{unfinished[0]}?wait=5"))["inbox"]:
                self.findings.require(item["id"] not in self.decided_items, f"The decision on {item['id']} was lost.")
                if item["kind"] == "uncertain":
                    await self.settle_uncertain(item)
                else:
                    await self.approve_changes(item)

    async def approve_changes(self, item: Json) -> None:
        listed = {write["args"]["id"] for write in item["writes"]}
        # The item is open, so any earlier approval of these writes was lost or withdrawn.
        self.bank.approved -= listed
        await asyncio.sleep(self.choices.uniform(0, 0.04))
        await self.api.server.listening.wait()
        sent = sorted(filter(self.bank.has_paid, listed))
        self.findings.require(not sent, f"The item {item['id']} asks to approve {sent}, which were already sent.")
        self.bank.approved |= listed
        if not await self.decide(item, "approve", {}, "lists of changes approved"):
            self.bank.approved -= listed

    async def settle_uncertain(self, item: Json) -> None:
        if item["tool"] == "files.edit":
            # The workspace was rebuilt as it was last saved, which was before this edit.
            await self.decide(item, "approve", {}, "uncertain workspace edits resent")
        elif self.bank.has_paid(item["args"]["id"]):
            await self.decide(item, "answer", {"answer": "Paid."}, "uncertain writes that had arrived")
        else:
            await self.decide(item, "approve", {}, "uncertain writes that had not arrived")

    async def decide(self, item: Json, decision: str, body: Json, counted_as: str) -> bool:
        """Tries once, and returns whether the decision may have been taken. If it was not, the item is listed again."""
        await self.api.server.listening.wait()
        try:
            await self.api.fetch(f"/v1/inbox/{item['id']}/{decision}", body)
        except CONNECTION_LOST:
            self.findings.counts["decisions whose reply was lost"] += 1
            return True
        except ApiError as error:
            if error.status != 409 or item["kind"] == "uncertain":
                raise
            self.findings.counts["approvals refused after a newer message"] += 1
            return False
        self.decided_items.add(item["id"])
        self.findings.counts[counted_as] += 1
        return True
