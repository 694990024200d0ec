"""A bot made with slack_sdk, for prove.py."""

import html
import logging
import urllib.request

from slack_sdk import WebClient, WebhookClient
from slack_sdk.errors import SlackApiError
from slack_sdk.models.blocks import (
    ActionsBlock,
    ButtonElement,
    MarkdownBlock,
    SectionBlock,
)
from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.response import SocketModeResponse


def error_of(call, **arguments):
    try:
        call(**arguments)
    except SlackApiError as error:
        return error.response.data.get("error")
    return None


class Bot:
    EVERYONE = "<!channel>"

    def __init__(self, started):
        # The SDK logs the dropped connection and the failures that the proof causes.
        logging.disable()
        self.started = started
        self.client = WebClient(started["bot_token"], base_url=f"{started['url']}/api/", retry_handlers=[])
        self.socket = SocketModeClient(started["app_token"], web_client=self.client, ping_interval=1)
        self.socket.socket_mode_request_listeners.append(self.receive)
        self.events = []

    def connect(self):
        self.socket.connect()

    def close(self):
        self.socket.close()

    def receive(self, socket, request):
        payload = request.payload
        if request.type == "events_api":
            self.events.append(payload["event"])
        socket.send_socket_mode_response(SocketModeResponse(request.envelope_id))
        if request.type == "interactive":
            self.response_url = payload["response_url"]
            self.client.chat_postEphemeral(
                channel=payload["channel"]["id"],
                user=payload["user"]["id"],
                thread_ts=payload["message"]["thread_ts"],
                text=f"{payload['actions'][0]['value']} on {payload['container']['message_ts']}",
            )

    def events_of(self, ts):
        return [event for event in self.events if event["ts"] == ts]

    def channel_of(self, ts):
        return self.events_of(ts)[0]["channel"]

    def texts(self, ts):
        return [html.unescape(event["text"]) for event in self.events_of(ts)]

    def download(self):
        file_id = next(event["files"][0]["id"] for event in self.events if event.get("subtype") == "file_share")
        url = self.client.files_info(file=file_id)["file"]["url_private_download"]
        assert url.startswith(self.started["url"])
        # The SDK has no method for this.
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {self.client.token}"})
        with urllib.request.urlopen(request, timeout=30) as response:
            return response.read()

    def check_mention_by_stranger(self, ts):
        identity = self.client.auth_test()
        events = self.events_of(ts)
        assert sorted(event["type"] for event in events) == ["app_mention", "message"], events
        assert self.texts(ts)[0] == f"<@{identity['user_id']}> Hello"
        sender = self.client.users_info(user=events[0]["user"])["user"]
        assert sender["team_id"] == events[0]["user_team"] != identity["team_id"]

    def reply(self, parent, markdown, buttons=False):
        blocks = [MarkdownBlock(text=markdown)]
        if buttons:
            choices = [ButtonElement(text=choice, action_id=choice, value=choice) for choice in ("approve", "reject")]
            blocks.append(ActionsBlock(elements=choices))
        metadata = {"event_type": "reply", "event_payload": {"key": markdown}}
        channel = self.channel_of(parent)
        posted = self.client.chat_postMessage(
            channel=channel, thread_ts=parent, text="A reply", blocks=blocks, metadata=metadata
        )
        self.last_channel = channel
        return posted["ts"]

    def try_reply(self, parent, markdown):
        try:
            return bool(self.reply(parent, markdown))
        except (SlackApiError, OSError):
            return False

    def check_recovery(self, parent, markdown):
        channel = self.channel_of(parent)
        pages = self.client.conversations_replies(channel=channel, ts=parent, include_all_metadata=True, limit=1)
        messages = [message for page in pages for message in page["messages"]]
        assert messages[-1]["metadata"]["event_payload"] == {"key": markdown}, messages
        assert [message["ts"] for message in self.client.conversations_history(channel=channel)["messages"]] == [parent]

    def update(self, ts, markdown):
        self.client.chat_update(channel=self.last_channel, ts=ts, text="A reply", blocks=[MarkdownBlock(text=markdown)])

    def upload(self, parent, name, content):
        self.client.files_upload_v2(channel=self.channel_of(parent), thread_ts=parent, filename=name, content=content)

    def check_identity(self, users):
        identity = self.client.auth_test()
        assert "chat:write" in identity.headers["x-oauth-scopes"].split(",")
        assert self.client.users_info(user=users["alice"])["user"]["real_name"] == "Alice"
        self.bot_id = identity["bot_id"]

    def check_refusals(self, control):
        assert any(event.get("bot_id") == self.bot_id for event in self.events)
        assert any(event.get("subtype") == "message_changed" for event in self.events)
        WebhookClient(self.response_url).send(text="Only you", response_type="ephemeral", replace_original=False)
        assert control.state()["private"][-1] == {"user": "bob", "text": "Only you"}

        post = self.client.chat_postMessage
        update = self.client.chat_update
        posted = post(channel="U0BOB", text="Hi", blocks=[MarkdownBlock(text=f"`{self.EVERYONE}` &lt;!here>")])
        assert not control.message(posted["ts"])["mentions_everyone"]
        own = {"channel": posted["channel"], "ts": posted["ts"]}
        new = {"channel": posted["channel"], "text": "Hi"}
        long_section = {"type": "section", "text": {"type": "plain_text", "text": "x" * 3001}}
        refused = [
            (error_of(post, **new, blocks=[MarkdownBlock(text="x" * 6001)] * 2), "msg_too_long"),
            (error_of(post, **new, blocks=[long_section]), "invalid_blocks"),
            (error_of(post, **new, blocks=[{"type": "divider"}] * 51), "invalid_blocks"),
            (error_of(post, channel="C0UNKNOWN", text="Hi"), "channel_not_found"),
            (error_of(update, **own, text="字" * 1334), "msg_too_long"),
            (error_of(update, **own, text="Hi", blocks=[SectionBlock(text="Hi")]), "block_mismatch"),
            (error_of(update, **new, ts="1.000000"), "message_not_found"),
            (error_of(self.client.auth_test, token="xoxb-wrong"), "invalid_auth"),
            (error_of(self.client.apps_connections_open, app_token=self.client.token), "not_allowed_token_type"),
        ]
        for found, expected in refused:
            assert found == expected, refused
        assert len(control.state()["refusals"]) == len(refused)
        assert any(error_of(post, **new) == "ratelimited" for _ in range(40))
        control.post("configure", missing_scopes=["files:read", "users:read"])
        assert error_of(self.client.users_info, user="U0BOB") == "missing_scope"
        url = next(event["files"][0]["url_private"] for event in self.events if event.get("files"))
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {self.client.token}"})
        with urllib.request.urlopen(request, timeout=30) as response:
            assert (response.status, response.headers.get_content_type()) == (200, "text/html")
