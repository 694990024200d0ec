"""What the messages of `kills.py` ask for, and a model that does it, knowing only what its prompt says."""

import json
import random
import re

from loopback_http import Json
from streaming_model import ModelReply, UnexpectedPrompt, text_of

MESSAGE = re.compile(r"Please handle order (\w+)/(\d+)\.")
ANSWER = re.compile(r"Handled orders 1 to (\d+) of ")
LOG_END = "End of the log.\n"
DROPPED_BY_MESSAGE = "because the user has sent a new message"
HELD_CALLS_REPORT = "what became of the held calls"

Call = tuple[str, Json]


def message_text(thread: str, number: int) -> str:
    return f"Please handle order {thread}/{number}."


def answer_text(thread: str, last: int) -> str:
    return f"Handled orders 1 to {last} of {thread}."


def attachments(thread: str, number: int) -> dict[str, bytes]:
    content = random.Random(f"{thread}/{number}")
    files = {f"order-{number}.bin": content.randbytes(content.randint(100, 30_000))}
    if number == 1:
        files["log.txt"] = LOG_END.encode()
    return files


def receipt(thread: str, number: int) -> str:
    return f"Receipt 收据 for {thread}/{number}\n" * 20


def log_line(number: int) -> str:
    return f"Order {number} is handled.\n"


def payments(thread: str, number: int) -> list[str]:
    return [f"{thread}/{number}/deposit", f"{thread}/{number}/balance"]


def workspace_after(thread: str, last: int) -> dict[str, bytes]:
    numbers = range(1, last + 1)
    files = {name: content for number in numbers for name, content in attachments(thread, number).items()}
    files |= {f"receipts/{number}.txt": receipt(thread, number).encode() for number in numbers}
    files["log.txt"] = ("".join(map(log_line, numbers)) + LOG_END).encode()
    return files


def calls_for(thread: str, last: int) -> list[Call]:
    """The calls that the first `last` messages need. An edit that is made twice, or lost, shows in the log."""
    calls: list[Call] = []
    for number in range(1, last + 1):
        calls += [
            ("bank__look_up", {"id": f"{thread}/{number}"}),
            ("files__write", {"path": f"receipts/{number}.txt", "content": receipt(thread, number)}),
            ("files__edit", {"path": "log.txt", "old": LOG_END, "new": log_line(number) + LOG_END}),
        ]
        calls += [("bank__pay", {"id": payment}) for payment in payments(thread, number)]
    return calls


def read_messages(prompt: list[Json]) -> tuple[str, int]:
    """The thread and its number of messages, each of which must be in the prompt once and in order."""
    seen = []
    for entry in prompt:
        if entry["role"] == "user":
            found = MESSAGE.findall(text_of(entry))
            # A workflow's agent gets one text, which has the request and then the earlier turns.
            seen += found[1:] + found[:1]
    if not seen or seen != [(seen[0][0], str(number + 1)) for number in range(len(seen))]:
        raise UnexpectedPrompt(f"A prompt has the messages {seen}, which are not one thread's, once each and in order.")
    return seen[0][0], len(seen)


def calls_made(thread: str, prompt: list[Json]) -> list[Call]:
    """The calls that the prompt shows as done or held. A delivery counts only until the next message."""
    made: list[Call] = []
    requested: dict[str, Call] = {}
    for entry in prompt:
        text = text_of(entry)
        for call in entry.get("tool_calls") or []:
            requested[call["id"]] = (call["function"]["name"], json.loads(call["function"]["arguments"]))
        if entry["role"] == "tool" and DROPPED_BY_MESSAGE not in text:
            if text.startswith("Error"):
                raise UnexpectedPrompt(f"A call of {thread} failed: {text}")
            made.append(requested[entry["tool_call_id"]])
        elif entry["role"] == "assistant" and (answer := ANSWER.match(text)):
            made += calls_for(thread, int(answer[1]))
        elif entry["role"] == "user" and HELD_CALLS_REPORT in text:
            not_sent = [held["args"] for held in json.loads(text.splitlines()[-1]) if "not_done" in held]
            made = [call for call in made if call[1] not in not_sent]
        elif entry["role"] == "user" and MESSAGE.search(text):
            made = [call for call in made if call[0] != "deliver"]
            # For a workflow's agent, this text also has the earlier turns' answers.
            made += calls_for(thread, max(map(int, ANSWER.findall(text)), default=0))
    return made


def reply_to(request: Json) -> ModelReply:
    """Makes the calls that are still needed, then delivers the whole workspace, and then answers."""
    thread, last = read_messages(request["messages"])
    made = calls_made(thread, request["messages"])
    delay_s = random.uniform(0, 0.015)
    if needed := [call for call in calls_for(thread, last) if call not in made]:
        return ModelReply(calls=needed, delay_s=delay_s)
    delivery = ("deliver", {"path": "."})
    if delivery not in made:
        return ModelReply(calls=[delivery], delay_s=delay_s)
    return ModelReply(answer_text(thread, last), delay_s=delay_s, piece_size=16, piece_gap_s=0.002)
