"""Strict stand-ins for Feishu, Slack and group webhooks, written from their docs and SDKs.

    python mock.py feishu|slack|webhooks [PORT]

The mock listens on 127.0.0.1, prints one JSON line and serves until stdin closes:

    feishu    {url, app_id, app_secret}
    slack     {url, app_token, bot_token}, with the Web API under {url}/api/
    webhooks  {url, secrets: {json, feishu, dingtalk}}

It refuses what the platform would, and adds a line to `refusals`. Faults that a test asked for are not listed there.
`prove.py` checks the two chat mocks against the makers' SDKs.

Control API of feishu and slack
-------------------------------
The users are "alice", "bob" and "stranger", who belongs to another organisation. Each has a direct chat with the
bot, and all share one group. A mistake in a control request gets a 400.

POST /control/message {user, chat: "direct"|"group", text?, mention?, file?: {name, base64}, thread?} -> {id}
    A user writes. `thread` is the id of an earlier message to reply under. Events go to the open connections in
    turn, and again after a disconnect or 3 seconds without an acknowledgement.
    Feishu sends a file as its own message before the text, and `id` is that of the last. An image with text is one
    `post`. Every second event is split into three frames. A group message that does not mention the bot, as a file
    never does, needs the scope im:message.group_msg.
    Slack sends a mention in the group as both `app_mention` and `message`. It echoes the bot's posts and edits.
POST /control/redeliver {id}
    Sends the events of that message again.
POST /control/click {user, message, button: "approve"|"reject"} -> {acknowledged, toast}
    Presses the first or second button of the last version of a bot message that had buttons. It waits up to 10
    seconds for a connection and 3 for the acknowledgement, and does not retry. On Slack `toast` is null.
POST /control/drop
    Cuts the open connections without a close frame.
POST /control/configure {missing_scopes?, fail_next?, lose_next_reply?, expire_token?}
    missing_scopes   replaces the list of scopes withheld from those in the mock's SCOPES
    fail_next        answers that many HTTP requests with a 500, without carrying them out
    lose_next_reply  carries out that many posts of a message, then cuts the connection with no response
    expire_token     ends the Feishu tokens issued so far; a Slack bot token does not expire
GET /control/state -> {connections, unacknowledged, users, messages, private, files, refusals}
    users     {name: platform id}
    messages  the bot's, oldest first and without files:
              [{id, chat, user, thread, text, has_buttons, edits, mentions_everyone}]
              `chat` is "direct" or "group", `user` is whose direct chat it is, and `thread` is the id of the root
              message or null. `text` is all that a reader sees, unescaped, with Markdown's formatting marks kept.
              `mentions_everyone` is true if any version did.
    private   [{user, text}]: toasts and ephemeral messages, by the user's name
    files     [{chat, user, thread, name, base64}]: what the bot sent

Webhooks
--------
POST /json, /feishu, /dingtalk, /wecom, /slack
    The first three need a signature, unless the query has `unsigned=1`.
POST /control/configure {down?, limited_next?}
    down          answers every delivery with a 503
    limited_next  answers that many deliveries with the format's rate limit error
GET /control/state -> {received: [{format, id, text, body, mentions_everyone}], attempts, refusals}
    `body` is the parsed JSON. For json, `id` is the webhook-id and `text` is the raw body; the others have no id.
    `attempts` counts every delivery, including those that failed.
"""

import argparse
import asyncio
import importlib
import json
import signal
import socket
import sys

from aiohttp import web

MODULES = {"feishu": "feishu_mock.app", "slack": "slack_mock.app", "webhooks": "webhooks"}


async def serve(name, port):
    listener = socket.create_server(("127.0.0.1", port))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    app, credentials = importlib.import_module(MODULES[name]).create(url)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    print(json.dumps({"url": url, **credentials}), flush=True)
    await asyncio.to_thread(sys.stdin.buffer.read)
    await runner.cleanup()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=MODULES)
    parser.add_argument("port", type=int, nargs="?", default=0)
    arguments = parser.parse_args()
    # Python's own handler would wait for the thread that reads stdin.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(serve(arguments.name, arguments.port))
