"""One person in a live chat: they send a turn, read its reply as it is written, and check it."""

import asyncio
import base64
import random
import time
from collections import Counter
from contextlib import aclosing
from dataclasses import dataclass, field

from api_client import ApiClient, ApiError, ServerEvent
from chats_script import Need, Turn
from loopback_http import CONNECTION_LOST, Json

SHARE_THAT_RECONNECT = 0.15
TURN_TIMEOUT_S = 60


class WrongReply(Exception):
    pass


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise WrongReply(otherwise)


@dataclass(frozen=True)
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)
    first_text_s: list[float] = field(default_factory=list)
    """From sending a message to its first text, for the turns that call no tool."""


@dataclass
class Reader:
    """What one person has seen of a run, over any number of connections."""

    api: ApiClient
    run: str
    last_seq: int = 0
    live_text: str = ""
    reply_ended: bool = False
    first_text_at: float | None = None

    async def follow(self, leave_after_characters: int | None = None) -> None:
        path = f"/v1/runs/{self.run}/events?text=true"
        async with aclosing(self.api.events(path, str(self.last_seq) if self.last_seq else None)) as events:
            async for event in events:
                self.note(event)
                if leave_after_characters is not None and len(self.live_text) >= leave_after_characters:
                    return

    def note(self, event: ServerEvent) -> None:
        if event.id is not None:
            require(int(event.id) == self.last_seq + 1, f"The entry {event.id} came after {self.last_seq}.")
            self.last_seq += 1
        elif event.name == "reply_started":
            self.live_text = ""
            self.reply_ended = False
        elif event.name == "text":
            self.live_text += event.data["text"]
            self.first_text_at = self.first_text_at or time.monotonic()
        elif event.name == "reply_ended":
            self.reply_ended = True
        elif event.name == "reply_withdrawn":
            raise WrongReply("A reply was withdrawn.")


@dataclass(frozen=True)
class Person:
    name: str
    api: ApiClient
    tally: Tally
    choices: random.Random

    async def fill_thread(self, turns: int) -> None:
        """Takes the turns that come before the measurement, with no pause and no live text."""
        for number in range(1, turns + 1):
            turn = Turn(self.name, number)
            run = await self.api.json(f"/v1/runs/{await self.send(turn)}?wait={TURN_TIMEOUT_S}")
            require(run["output"] == turn.answer, f"The earlier turn {turn.name} is {run['state']}.")

    async def chat(self, earlier_turns: int, until: float, mean_pause_s: float) -> None:
        """Leaves after a failure, since the thread's history is then no longer the expected one."""
        turn = Turn(self.name, earlier_turns + 1)
        pause_s = self.choices.uniform(0, mean_pause_s)
        while time.monotonic() + pause_s < until:
            await asyncio.sleep(pause_s)
            try:
                await asyncio.wait_for(self.take_turn(turn), TURN_TIMEOUT_S)
            except (WrongReply, ApiError, TimeoutError, *CONNECTION_LOST) as error:
                self.tally.failures.append(f"The turn {turn.name} failed: {error!r}")
                return
            turn = Turn(self.name, turn.number + 1)
            pause_s = mean_pause_s * self.choices.uniform(0.5, 1.5)

    async def send(self, turn: Turn) -> str:
        """Returns the id of the turn's run."""
        body: Json = {"input": turn.request}
        if turn.need == Need.FILE:
            content = base64.b64encode(turn.attachment.encode()).decode()
            body["attachments"] = [{"name": f"notes-{turn.number}.txt", "base64": content}]
        # Everyone uses the same name for their thread, so only the user keeps them apart.
        return str((await self.api.json("/v1/threads/chat/messages", body, turn.name))["run"])

    async def take_turn(self, turn: Turn) -> None:
        sent_at = time.monotonic()
        reader = Reader(self.api, await self.send(turn))
        await self.read_reply(reader, turn.answer)

        run = await self.api.json(f"/v1/runs/{reader.run}")
        require(run["output"] == turn.answer, f"The run is {run['state']}, with {run['error'] or run['output']!r}.")
        if turn.need == Need.FILE:
            report = await self.api.fetch(f"/v1/runs/{reader.run}/artifacts/report-{turn.number}.txt")
            require(report == turn.report.encode(), "The delivered file has the wrong bytes.")
        if turn.need == Need.NOTHING and reader.first_text_at:
            self.tally.first_text_s.append(reader.first_text_at - sent_at)
        self.tally.counts.update(["turns", turn.need])

    async def read_reply(self, reader: Reader, answer: str) -> None:
        reconnects = self.choices.random() < SHARE_THAT_RECONNECT
        if reconnects:
            await reader.follow(leave_after_characters=self.choices.randrange(1, len(answer)))
            await asyncio.sleep(self.choices.uniform(0.1, 1))
            self.tally.counts["reconnections"] += 1
        await reader.follow()
        if reconnects and not reader.reply_ended:
            # The reply ended while the reader was away, so the rest of it is only in the journal.
            is_right = bool(reader.live_text) and answer.startswith(reader.live_text)
        else:
            is_right = reader.reply_ended and reader.live_text == answer
        require(is_right, f"The live text of {reader.run} was {reader.live_text!r}.")
