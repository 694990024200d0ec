"""A Feishu organisation with one app, and the events that its users cause."""

import json
import time
from types import MappingProxyType

from chat import BOT, ChatMock, Message
from refusals import RateLimit

APP_ID = "cli_mock0000000001"
APP_SECRET = "mock-feishu-app-secret"
BOT_ID = "ou_bot"
BOT_NAME = "Convoke"
TENANT_KEY = "tenant_home"
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


def milliseconds():
    return str(time.time_ns() // 1_000_000)


def tenant_of(user):
    return "tenant_other" if user == "stranger" else TENANT_KEY


def ids(open_id):
    return {"open_id": open_id, "union_id": open_id.replace("ou_", "on_"), "user_id": None}


class Tenant(ChatMock):
    SCOPES = (
        "im:message.p2p_msg:readonly",
        "im:message.group_at_msg:readonly",
        "im:message.group_msg",
        "im:message:send_as_bot",
        "im:message:readonly",
        "im:resource",
        "tenant:tenant:readonly",
        "contact:user.basic_profile:readonly",
        "contact:contact.base:readonly",
        "contact:user.base:readonly",
    )
    USERS = MappingProxyType({"alice": "ou_alice", "bob": "ou_bob", "stranger": "ou_stranger"})
    CHATS = MappingProxyType({None: "oc_group", "alice": "oc_alice", "bob": "oc_bob", "stranger": "oc_stranger"})

    def __init__(self, url, send):
        super().__init__(url, send)
        self.tokens = []
        self.expired_tokens = []
        self.tickets = set()
        # By message id and key, what users sent. By key, the type and content of what the app uploaded.
        self.resources = {}
        self.uploads = {}
        # By uuid, when a message was sent with it, and that message.
        self.uuids = {}
        self.api_limits = [RateLimit(50, 1), RateLimit(1000, 60)]
        self.chat_limit = RateLimit(5, 1)
        self.edit_limit = RateLimit(5, 1)

    def expire_tokens(self):
        self.expired_tokens += self.tokens
        self.tokens = []

    def store(self, author, chat, message_type, content, parent, starts_topic=False):
        wire = {
            "message_id": f"om_{next(self.numbers):032x}",
            "create_time": milliseconds(),
            "update_time": milliseconds(),
            "chat_id": chat,
            "message_type": message_type,
            "content": json.dumps(content, ensure_ascii=False),
        }
        if parent:
            root = self.messages[parent.thread or parent.id]
            wire |= {"root_id": root.id, "parent_id": parent.id}
            if starts_topic:
                root.wire.setdefault("thread_id", f"omt_{next(self.numbers):016x}")
            if "thread_id" in root.wire:
                wire |= {"thread_id": root.wire["thread_id"], "parent_id": root.id}
        message = Message(wire["message_id"], chat, author, wire.get("root_id"), wire)
        self.messages[message.id] = message
        return message

    def describe(self, message):
        """A message as the REST API returns it, which differs from the event."""
        described = {key: value for key, value in message.wire.items() if key not in ("message_type", "content")}
        if message.author == BOT:
            sender = {"id": APP_ID, "id_type": "app_id", "sender_type": "app"}
        else:
            sender = {"id": self.USERS[message.author], "id_type": "open_id", "sender_type": "user"}
        return described | {
            "msg_type": message.wire["message_type"],
            "body": {"content": message.wire["content"]},
            "sender": sender | {"tenant_key": tenant_of(message.author)},
            "deleted": False,
        }

    def write(self, user, chat, text, mention, file, parent):
        if not file:
            return self.write_text(user, chat, text, mention, parent)
        is_image = file.name.lower().endswith(IMAGE_SUFFIXES)
        key = f"{'img' if is_image else 'file'}_v3_{next(self.numbers):08x}"
        if is_image and text:
            paragraph = [{"tag": "text", "text": text, "style": []}]
            if mention:
                paragraph.insert(0, {"tag": "at", "user_id": "@_user_1", "user_name": BOT_NAME, "style": []})
            post = {"title": "", "content": [paragraph, [{"tag": "img", "image_key": key}]]}
            message = self.store(user, chat, "post", post, parent)
        elif is_image:
            message = self.store(user, chat, "image", {"image_key": key}, parent)
        else:
            message = self.store(user, chat, "file", {"file_key": key, "file_name": file.name}, parent)
        self.resources[message.id, key] = file
        self.deliver(message, mention and message.wire["message_type"] == "post")
        if is_image or not text:
            return message
        text_message = self.write_text(user, chat, text, mention, parent)
        text_message.events = message.events + text_message.events
        return text_message

    def write_text(self, user, chat, text, mention, parent):
        message = self.store(user, chat, "text", {"text": f"@_user_1 {text}" if mention else text}, parent)
        self.deliver(message, mention)
        return message

    def deliver(self, message, mention):
        is_group = message.chat == self.CHATS[None]
        if not is_group:
            scopes = ["im:message.p2p_msg:readonly"]
        elif mention:
            scopes = ["im:message.group_msg", "im:message.group_at_msg:readonly"]
        else:
            scopes = ["im:message.group_msg"]
        if not self.has_any(*scopes):
            return
        wire = message.wire | {"chat_type": "group" if is_group else "p2p"}
        if mention:
            wire["mentions"] = [{"key": "@_user_1", "id": ids(BOT_ID), "name": BOT_NAME, "tenant_key": TENANT_KEY}]
        sender = {
            "sender_id": ids(self.USERS[message.author]),
            "sender_type": "user",
            "tenant_key": tenant_of(message.author),
        }
        message.events = [{"sender": sender, "message": wire}]
        self.redeliver(message)

    def redeliver(self, message):
        # Each time with a new event id, because Feishu promises only that the message id stays the same.
        for event in message.events:
            self.deliveries.add(self.envelope("im.message.receive_v1", event))

    def click_event(self, user, message, button):
        callbacks = [behavior for behavior in button.get("behaviors", []) if behavior["type"] == "callback"]
        value = callbacks[0]["value"] if callbacks else button["value"]
        event = {
            "operator": ids(self.USERS[user]) | {"tenant_key": tenant_of(user)},
            "token": f"c-{next(self.numbers):040x}",
            "action": {"tag": "button", "value": value},
            "host": "im_message",
            "context": {"open_message_id": message.id, "open_chat_id": message.chat},
        }
        return self.envelope("card.action.trigger", event)

    def envelope(self, event_type, event):
        header = {
            "event_id": f"{next(self.numbers):032x}",
            "event_type": event_type,
            "create_time": milliseconds(),
            "token": "",
            "app_id": APP_ID,
            "tenant_key": TENANT_KEY,
        }
        return {"schema": "2.0", "header": header, "event": event}
