"""The turns of `chats.py`, and a model that answers them at a real model's pace."""

import random
import re
from dataclasses import dataclass
from enum import StrEnum

from loopback_http import Json
from streaming_model import ModelReply, UnexpectedPrompt, text_of

REQUEST = re.compile(r"This is (\w+), with question (\d+), which needs (\w+)\.")
WORDS = ["order", "parcel", "arrives", "tomorrow", "refund", "because", "the", "your", "we", "订单", "café", "🙂"]
FIRST_TEXT_DELAY_S = 0.3


class Need(StrEnum):
    NOTHING = "nothing"
    TOOL = "tool"
    FILE = "file"


@dataclass(frozen=True)
class Turn:
    person: str
    number: int

    @property
    def name(self) -> str:
        return f"{self.person}-{self.number}"

    @property
    def need(self) -> Need:
        return random.Random(self.name).choices([Need.NOTHING, Need.TOOL, Need.FILE], [65, 20, 15])[0]

    @property
    def request(self) -> str:
        return f"This is {self.person}, with question {self.number}, which needs {self.need}."

    @property
    def answer(self) -> str:
        return self._prose("Answer", 80)

    @property
    def attachment(self) -> str:
        return self._prose("Notes", 300)

    @property
    def report(self) -> str:
        return self._prose("Report", 300)

    def _prose(self, kind: str, words: int) -> str:
        heading = f"{kind} {self.name}:"
        return " ".join([heading, *random.Random(heading).choices(WORDS, k=words)])


async def look_up(name: str) -> str:
    return f"The order {name} has shipped."


def steps_of(turn: Turn) -> list[tuple[str, Json, str]]:
    """Each call that comes before the answer, with a text that its result must have."""
    match turn.need:
        case Need.NOTHING:
            return []
        case Need.TOOL:
            return [("shop__look_up", {"id": turn.name}, f"{turn.name} has shipped")]
        case Need.FILE:
            report = f"report-{turn.number}.txt"
            return [
                ("files__read", {"path": f"notes-{turn.number}.txt"}, turn.attachment),
                ("files__write", {"path": report, "content": turn.report}, report),
                ("deliver", {"path": report}, report),
            ]


def current_turn(prompt: list[Json]) -> Turn:
    """Requires that the turns before it are the same person's, in order and with the last one's answer."""
    requests = (REQUEST.match(text_of(entry)) for entry in prompt if entry["role"] == "user")
    turns = [Turn(request[1], int(request[2])) for request in requests if request]
    if not turns:
        raise UnexpectedPrompt("A prompt has no request.")
    turn = turns[-1]
    # A summary stands for the oldest turns of a long thread.
    if turns != [Turn(turn.person, number) for number in range(turns[0].number, turn.number + 1)]:
        raise UnexpectedPrompt(f"The history of {turn.name} has the turns {[earlier.name for earlier in turns]}.")
    answers = [text_of(entry) for entry in prompt if entry["role"] == "assistant"]
    if turn.number > 1 and Turn(turn.person, turn.number - 1).answer not in answers:
        raise UnexpectedPrompt(f"The history of {turn.name} lacks the previous answer.")
    return turn


def reply_to(request: Json) -> ModelReply:
    # Only the call that summarises a long thread comes without tools.
    if not request.get("tools"):
        return ModelReply("The person asked about their orders.", delay_s=FIRST_TEXT_DELAY_S)
    turn = current_turn(request["messages"])
    steps = steps_of(turn)
    results = [text_of(entry) for entry in request["messages"] if entry["role"] == "tool"]
    for (tool, _, expected), result in zip(steps, results):
        if expected not in result or result.startswith("Error"):
            raise UnexpectedPrompt(f"In {turn.name}, {tool} gave {result[:200]!r}.")
    if len(results) < len(steps):
        tool, arguments, _ = steps[len(results)]
        return ModelReply(calls=[(tool, arguments)], delay_s=FIRST_TEXT_DELAY_S)
    return ModelReply(turn.answer, delay_s=FIRST_TEXT_DELAY_S, piece_size=20, piece_gap_s=0.1)


def reply_at_once(request: Json) -> ModelReply:
    reply = reply_to(request)
    return ModelReply(reply.text, calls=reply.calls)
