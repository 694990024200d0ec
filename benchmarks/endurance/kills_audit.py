"""Once the kills have stopped, compares a finished thread with what its messages asked for."""

from dataclasses import dataclass
from datetime import datetime

from kills_customer import Customer
from kills_notices import Notice, notices_owed
from kills_script import ANSWER, answer_text, payments, workspace_after
from loopback_http import Json


@dataclass(frozen=True)
class AuditedRun:
    started: float
    ended: float
    notices: dict[str, Notice]


async def audit_thread(customer: Customer) -> list[AuditedRun]:
    thread, findings = customer.thread, customer.findings
    runs = (await customer.api.json(f"/v1/threads/{thread}"))["runs"]
    messages = len(customer.acknowledged_runs)
    lost = set(customer.acknowledged_runs) - {run["run"] for run in runs}
    findings.require(not lost, f"The thread {thread} lacks the acknowledged runs {sorted(lost)}.")

    audited = []
    answered = 0
    for run in runs:
        answered = await audit_run(customer, run, answered)
        events = customer.api.events(f"/v1/runs/{run['run']}/events?follow=false")
        journal = [event.data async for event in events]
        started, ended = (datetime.fromisoformat(run[moment]).timestamp() for moment in ("started", "ended"))
        audited.append(AuditedRun(started, ended, notices_owed(run["run"], journal)))
    findings.require(answered == messages, f"The thread {thread} answered {answered} of its {messages} messages.")

    expected = [payment for number in range(1, messages + 1) for payment in payments(thread, number)]
    paid = customer.bank.paid_by_thread[thread]
    findings.require(paid == expected, f"The thread {thread} sent the writes {paid}, not {expected}.")
    findings.counts["threads"] += 1
    return audited


async def audit_run(customer: Customer, run: Json, answered_before: int) -> int:
    """Returns the number of the last message that the run answered. Timing decides which that is."""
    findings, name = customer.findings, f"The run {run['run']} of {customer.thread}"
    answer = ANSWER.match(run["output"] or "")
    if run["state"] != "completed" or not answer:
        findings.violations.append(f"{name} is {run['state']}, with {run['error'] or run['output']!r}.")
        return answered_before
    last = int(answer[1])
    findings.require(last > answered_before, f"{name} answered no new message.")
    # The model makes every withdrawn write again, so the answer must list none as not done.
    findings.require(run["output"] == answer_text(customer.thread, last), f"{name} answered {run['output']!r}.")
    findings.require(run.get("dry_run", False) == customer.dry_run, f"{name} has the wrong `dry_run`.")

    expected = workspace_after(customer.thread, last)
    delivered = sorted(artifact["name"] for artifact in run["artifacts"])
    findings.require(delivered == sorted(expected), f"{name} delivered {delivered}, not {sorted(expected)}.")
    for path in expected.keys() & delivered:
        content = await customer.api.fetch(f"/v1/runs/{run['run']}/artifacts/{path}")
        findings.require(content == expected[path], f"{name} delivered the wrong bytes for {path}: {content[:200]!r}.")
        findings.counts["files compared"] += 1

    findings.counts[f"runs of {customer.target}"] += 1
    findings.counts["messages that steered a run"] += last - answered_before - 1
    findings.counts["runs that passed unread messages on"] += "next" in run
    return last
