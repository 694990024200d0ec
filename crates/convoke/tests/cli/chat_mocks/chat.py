"""The state that the Feishu and Slack mocks have in common."""

import base64
import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from delivery import Deliveries
from markup import Rendering

BOT = "bot"


@dataclass(frozen=True)
class File:
    name: str
    content: bytes


@dataclass
class Message:
    id: str
    chat: str
    author: str
    thread: str | None
    # The message in the platform's own format.
    wire: dict
    # Only a bot's message that is not a file has versions.
    versions: list[Rendering] = field(default_factory=list)
    events: list[dict] = field(default_factory=list)


class ChatMock(ABC):
    """A subclass gives SCOPES, the USERS' ids by name, and the CHATS' ids by user, with None for the group."""

    SCOPES: tuple
    USERS: dict
    CHATS: dict

    def __init__(self, url, send):
        self.url = url
        self.deliveries = Deliveries(send)
        self.numbers = itertools.count(1)
        self.messages = {}
        self.private = []
        self.files = []
        self.refusals = []
        self.missing_scopes = []
        self.fail_next = 0
        self.lose_next_reply = 0

    @abstractmethod
    def write(self, user, chat, text, mention, file, parent):
        """Stores and delivers what a user wrote, and returns its message."""

    @abstractmethod
    def redeliver(self, message):
        """Delivers a message's events again."""

    @abstractmethod
    def click_event(self, user, message, button):
        """The event for a press of a button."""

    @abstractmethod
    def expire_tokens(self):
        """Ends the tokens that the platform would let expire."""

    def granted_scopes(self):
        return [scope for scope in self.SCOPES if scope not in self.missing_scopes]

    def has_any(self, *scopes):
        return any(scope in scopes for scope in self.granted_scopes())

    def user_with_id(self, user_id):
        return next((name for name, own in self.USERS.items() if own == user_id), None)

    def place(self, chat, thread):
        user = next(name for name, own in self.CHATS.items() if own == chat)
        return {"chat": "direct" if user else "group", "user": user, "thread": thread}

    def record_file(self, chat, thread, file):
        encoded = base64.b64encode(file.content).decode()
        self.files.append({**self.place(chat, thread), "name": file.name, "base64": encoded})

    def maybe_lose_reply(self, request):
        """Called once a post has been carried out."""
        if self.lose_next_reply and request.transport:
            self.lose_next_reply -= 1
            request.transport.abort()
