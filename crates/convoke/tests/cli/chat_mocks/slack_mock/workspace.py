"""A Slack workspace with one app, and the events that its users and the app itself cause."""

import mimetypes
import time
from types import MappingProxyType
from urllib.parse import quote

from chat import BOT, ChatMock, Message
from refusals import RateLimit

APP_TOKEN = "xapp-mock-app-token"
BOT_TOKEN = "xoxb-mock-bot-token"
APP_ID = "A0CONVOKE"
BOT_ID = "B0CONVOKE"
BOT_USER = "U0CONVOKE"
TEAM = "T0HOME"


def team_of(user):
    return "T0OTHER" if user == "stranger" else TEAM


def escape(text):
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


class Workspace(ChatMock):
    SCOPES = (
        "app_mentions:read",
        "chat:write",
        "im:history",
        "channels:history",
        "groups:history",
        "files:read",
        "files:write",
        "users:read",
        # This one belongs to the app-level token.
        "connections:write",
    )
    USERS = MappingProxyType({"alice": "U0ALICE", "bob": "U0BOB", "stranger": "U0STRANGER"})
    CHATS = MappingProxyType({None: "C0GROUP", "alice": "D0ALICE", "bob": "D0BOB", "stranger": "D0STRANGER"})

    def __init__(self, url, send):
        super().__init__(url, send)
        self.last_microseconds = 0
        self.tickets = set()
        # By file id, what users sent and what the app has begun to upload.
        self.shared_files = {}
        self.uploads = {}
        # By the last part of a response_url, who clicked and on which message.
        self.clicks = {}
        self.tier_limits = {3: RateLimit(50, 60), 4: RateLimit(100, 60), 5: RateLimit(600, 60)}
        # One a second, with short bursts.
        self.channel_limit = RateLimit(10, 10)

    def expire_tokens(self):
        """Without token rotation, which the app leaves off, a bot token does not expire."""

    def next_ts(self):
        self.last_microseconds = max(self.last_microseconds + 1, time.time_ns() // 1000)
        seconds, microseconds = divmod(self.last_microseconds, 1_000_000)
        return f"{seconds}.{microseconds:06}"

    def history_scope(self, chat):
        return "channels:history" if chat == self.CHATS[None] else "im:history"

    def store(self, author, chat, parent, fields):
        wire = {"type": "message", "ts": self.next_ts(), **fields}
        if author == BOT:
            wire |= {"user": BOT_USER, "bot_id": BOT_ID, "app_id": APP_ID, "team": TEAM}
        if parent:
            wire["thread_ts"] = parent.thread or parent.id
        message = Message(wire["ts"], chat, author, wire.get("thread_ts"), wire)
        self.messages[message.id] = message
        return message

    def describe_file(self, file_id):
        file = self.shared_files[file_id]
        folder = f"{self.url}/files-pri/{TEAM}-{file_id}"
        return {
            "id": file_id,
            "name": file.name,
            "title": file.name,
            "mimetype": mimetypes.guess_type(file.name)[0] or "application/octet-stream",
            "size": len(file.content),
            "mode": "hosted",
            "file_access": "visible",
            "url_private": f"{folder}/{quote(file.name, safe='')}",
            "url_private_download": f"{folder}/download/{quote(file.name, safe='')}",
        }

    def write(self, user, chat, text, mention, file, parent):
        prefix = f"<@{BOT_USER}> " if mention else ""
        fields = {"user": self.USERS[user], "text": (prefix + escape(text)).strip()}
        if file:
            # Slack leaves the sender's team out of a message with a file, and the details out of an outsider's file.
            file_id = f"F{next(self.numbers):08}"
            self.shared_files[file_id] = file
            stub = {"id": file_id, "mode": "file_access", "file_access": "check_file_info"}
            fields["files"] = [stub if user == "stranger" else self.describe_file(file_id)]
        else:
            fields["team"] = team_of(user)
            if chat == self.CHATS[None]:
                fields |= {"user_team": team_of(user), "source_team": team_of(user)}
        message = self.store(user, chat, parent, fields)
        if mention and chat == self.CHATS[None] and self.has_any("app_mentions:read"):
            self.deliver(message, message.wire | {"type": "app_mention"})
        self.deliver_message(message, message.wire | ({"subtype": "file_share"} if file else {}))
        return message

    def deliver_message(self, message, event):
        if self.has_any(self.history_scope(message.chat)):
            self.deliver(message, event | {"channel_type": "channel" if message.chat == self.CHATS[None] else "im"})

    def deliver(self, message, event):
        payload = {
            "type": "event_callback",
            "team_id": TEAM,
            "context_team_id": TEAM,
            "api_app_id": APP_ID,
            "event": event | {"channel": message.chat, "event_ts": event["ts"]},
            "event_id": f"Ev{next(self.numbers):08}",
            "event_time": int(time.time()),
            "authorizations": [{"enterprise_id": None, "team_id": TEAM, "user_id": BOT_USER, "is_bot": True}],
            "is_ext_shared_channel": message.chat in (self.CHATS[None], self.CHATS["stranger"]),
        }
        message.events.append(payload)
        self.deliveries.add(payload)

    def redeliver(self, message):
        for payload in message.events:
            self.deliveries.add(payload, attempts=1)

    def click_event(self, user, message, button):
        ts = self.next_ts()
        self.clicks[ts] = (user, message)
        return {
            "type": "block_actions",
            "user": {"id": self.USERS[user], "username": user, "name": user, "team_id": team_of(user)},
            "team": {"id": TEAM, "domain": "home"},
            "enterprise": None,
            "is_enterprise_install": False,
            "api_app_id": APP_ID,
            "channel": {"id": message.chat, "name": "group" if message.chat == self.CHATS[None] else "directmessage"},
            "container": {
                "type": "message",
                "message_ts": message.id,
                "channel_id": message.chat,
                "is_ephemeral": False,
            },
            "message": message.wire,
            "state": {"values": {}},
            "trigger_id": ts,
            "response_url": f"{self.url}/actions/{ts}",
            "actions": [button | {"action_ts": ts}],
        }
