"""Checks a mock by connecting the maker's own SDK to it on loopback. Exits non-zero on any failure.

python prove.py feishu|slack
"""

import argparse
import base64
import importlib
import json
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

QUESTION = "库存 < 5 & falling?"
ATTACHMENT = bytes(range(256))


class Control:
    """A client of the control API."""

    def __init__(self, url):
        self.url = url

    def post(self, action, **body):
        with urllib.request.urlopen(f"{self.url}/control/{action}", json.dumps(body).encode(), timeout=30) as response:
            return json.load(response)

    def state(self):
        with urllib.request.urlopen(f"{self.url}/control/state", timeout=30) as response:
            return json.load(response)

    def message(self, message_id):
        return next(message for message in self.state()["messages"] if message["id"] == message_id)

    def wait(self, condition):
        deadline = time.monotonic() + 30
        while not condition(state := self.state()):
            assert time.monotonic() < deadline, state
            time.sleep(0.05)

    def settle(self):
        self.wait(lambda state: state["connections"] == 1 and state["unacknowledged"] == 0)


def prove_conversation(control, bot):
    """What is the same on both platforms. `bot` is a thin layer over the SDK, which lists what it has received."""
    file = {"name": "库存.bin", "base64": base64.b64encode(ATTACHMENT).decode()}
    question = control.post("message", user="alice", chat="direct", text=QUESTION, file=file)["id"]
    assert control.state()["unacknowledged"] > 0
    bot.connect()
    control.settle()
    assert bot.texts(question) == [QUESTION], bot.texts(question)
    assert bot.download() == ATTACHMENT

    control.post("redeliver", id=question)
    control.settle()
    assert bot.texts(question) == [QUESTION, QUESTION]

    control.post("drop")
    mention = control.post("message", user="stranger", chat="group", text="Hello", mention=True)["id"]
    control.settle()
    bot.check_mention_by_stranger(mention)

    card = bot.reply(mention, "1 &lt; 2", buttons=True)
    shown = control.message(card)
    assert (shown["chat"], shown["thread"], shown["has_buttons"]) == ("group", mention, True), shown
    assert "1 < 2" in shown["text"] and not shown["mentions_everyone"], shown
    bot.update(card, f"Done {bot.EVERYONE}")
    shown = control.message(card)
    assert (shown["edits"], shown["has_buttons"], shown["mentions_everyone"]) == (1, False, True), shown
    assert control.post("click", user="bob", message=card, button="reject")["acknowledged"]
    control.wait(lambda state: state["private"] == [{"user": "bob", "text": f"reject on {card}"}])

    bot.upload(question, "报告.bin", ATTACHMENT)
    [sent] = control.state()["files"]
    assert sent == {"chat": "direct", "user": "alice", "thread": question, **file, "name": "报告.bin"}, sent

    for fault, posts in (("fail_next", 0), ("lose_next_reply", 1)):
        control.post("configure", **{fault: 1})
        assert not bot.try_reply(question, fault)
        assert [message["text"] for message in control.state()["messages"]].count(fault) == posts
    bot.check_recovery(question, "lose_next_reply")

    bot.check_identity(control.state()["users"])
    control.settle()
    assert control.state()["refusals"] == [], control.state()["refusals"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform", choices=["feishu", "slack"])
    platform = parser.parse_args().platform
    command = [sys.executable, Path(__file__).with_name("mock.py"), platform]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as mock:
        started = json.loads(mock.stdout.readline())
        control = Control(started["url"])
        bot = importlib.import_module(f"{platform}_mock.sdk_bot").Bot(started)
        try:
            prove_conversation(control, bot)
            bot.check_refusals(control)
        finally:
            bot.close()
    assert mock.returncode == 0
    print(f"The {platform} mock works with the maker's SDK.")


if __name__ == "__main__":
    main()
