"""Feishu's APIs to send, reply to, edit and read a message."""

import json
import re
import time

from aiohttp import web
from chat import BOT
from feishu_mock import cards
from feishu_mock.access import authorize, error, json_body, success
from markup import Rendering
from refusals import parse_json

SEND_SCOPES = ("im:message", "im:message:send_as_bot")
READ_SCOPES = ("im:message", "im:message:readonly")
MAX_CARD_BYTES = 30 * 1024
MAX_TEXT_BYTES = 150 * 1024
UUID_SECONDS = 3600
MENTION_ALL = re.compile(r"<at\s+user_id\s*=\s*[\"']?all\b")
routes = web.RouteTableDef()


def bad_parameter(detail):
    return error(230001, f"Your request contains an invalid request parameter, ext={detail}")


def check_rate(limit, key):
    if limit.retry_after(key):
        raise error(230020, "This operation triggers the frequency limit.")


def find_message(tenant, request):
    message = tenant.messages.get(request.match_info["id"])
    if not message:
        raise bad_parameter("invalid message_id")
    return message


async def read_content(request, body, max_bytes):
    if len(await request.read()) > max_bytes:
        raise error(230025, "The length of the message content reaches its limit.")
    content = parse_json(body.get("content"))
    if content is None:
        raise bad_parameter("content must be a string that holds a JSON object")
    return content


def render(tenant, message_type, content):
    if message_type == "interactive":
        return cards.render(tenant, content)
    text = content.get("text")
    if message_type != "text" or not text or not isinstance(text, str):
        raise bad_parameter("this mock takes text that is not empty, interactive, file and image")
    return Rendering([text], mentions_everyone=bool(MENTION_ALL.search(text)))


def find_upload(tenant, message_type, content):
    key = content.get(f"{message_type}_key")
    if key not in tenant.uploads:
        raise bad_parameter(f"invalid {message_type}_key")
    upload_type, file = tenant.uploads[key]
    if upload_type in ("mp4", "opus") or (upload_type == "image") != (message_type == "image"):
        raise error(230055, "The type of file upload does not match the type of message being sent.")
    return file


async def post(request, tenant, body, chat, parent):
    message_type = body.get("msg_type")
    content = await read_content(request, body, MAX_TEXT_BYTES if message_type == "text" else MAX_CARD_BYTES)
    uuid = body.get("uuid") or ""
    if not isinstance(uuid, str) or len(uuid) > 50:
        raise error(99992402, "field validation failed: uuid is at most 50 characters")
    is_file = message_type in ("file", "image")
    shown = find_upload(tenant, message_type, content) if is_file else render(tenant, message_type, content)
    check_rate(tenant.chat_limit, chat)
    sent_at, message = tenant.uuids.get(uuid, (0, None))
    if not message or time.monotonic() - sent_at > UUID_SECONDS:
        message = tenant.store(BOT, chat, message_type, content, parent, body.get("reply_in_thread"))
        if is_file:
            tenant.record_file(chat, message.thread, shown)
        else:
            message.versions.append(shown)
        if uuid:
            tenant.uuids[uuid] = (time.monotonic(), message)
    tenant.maybe_lose_reply(request)
    return success(tenant.describe(message))


@routes.post("/open-apis/im/v1/messages")
async def send(request):
    tenant = authorize(request, *SEND_SCOPES)
    body = await json_body(request)
    id_type = request.query.get("receive_id_type")
    if id_type not in ("chat_id", "open_id"):
        raise error(99992402, "field validation failed: receive_id_type")
    chat = body.get("receive_id")
    if id_type == "open_id":
        user = tenant.user_with_id(chat)
        chat = user and tenant.CHATS[user]
    if chat not in tenant.CHATS.values():
        raise error(230034, "The receive_id is invalid.")
    return await post(request, tenant, body, chat, None)


@routes.post("/open-apis/im/v1/messages/{id}/reply")
async def reply(request):
    tenant = authorize(request, *SEND_SCOPES)
    parent = find_message(tenant, request)
    return await post(request, tenant, await json_body(request), parent.chat, parent)


def replace_card(tenant, message, card):
    message.versions.append(cards.render(tenant, card))
    message.wire["content"] = json.dumps(card, ensure_ascii=False)


@routes.patch("/open-apis/im/v1/messages/{id}")
async def edit(request):
    tenant = authorize(request, *SEND_SCOPES, "im:message:update")
    message = find_message(tenant, request)
    if message.wire["message_type"] != "interactive":
        raise bad_parameter("This message is NOT a card")
    card = await read_content(request, await json_body(request), MAX_CARD_BYTES)
    for version in (json.loads(message.wire["content"]), card):
        if version.get("config", {}).get("update_multi") is not True:
            raise bad_parameter("update_multi must be true before and after an update")
    check_rate(tenant.edit_limit, message.id)
    replace_card(tenant, message, card)
    return success({})


@routes.get("/open-apis/im/v1/messages/{id}")
async def get(request):
    tenant = authorize(request, *READ_SCOPES)
    message = find_message(tenant, request)
    if message.chat == tenant.CHATS[None] and not tenant.has_any("im:message.group_msg"):
        raise error(230027, "Lack of necessary permissions, ext=need scope: im:message.group_msg")
    return success({"items": [tenant.describe(message)]})
