"""Slack's methods to post, edit and find messages, and the response_url of a click."""

import re
from decimal import Decimal

from aiohttp import web
from chat import BOT
from control import MOCK
from refusals import Refusal, parse_json
from slack_mock.access import (
    check_rate,
    check_scope,
    error,
    is_true,
    method,
    structured,
)
from slack_mock.blocks import as_stored, render
from slack_mock.workspace import BOT_USER

MAX_TEXT = 4000
routes = web.RouteTableDef()


def find_chat(workspace, channel):
    if channel not in workspace.CHATS.values():
        raise error("channel_not_found")
    return channel


def find_message(workspace, chat, ts):
    message = workspace.messages.get(ts)
    return message if message and message.chat == chat else None


def find_parent(workspace, chat, arguments):
    parent = find_message(workspace, chat, arguments.get("thread_ts"))
    if arguments.get("thread_ts") and not parent:
        # Slack reports no error.
        workspace.refusals.append(f"unknown thread_ts {arguments['thread_ts']!r}: posted outside the thread")
    return parent


def read_content(arguments):
    """A message's fields as Slack stores them, and what a reader sees."""
    text = arguments.get("text") or ""
    blocks = structured(arguments, "blocks", list, "invalid_blocks_format")
    if "markdown_text" in arguments:
        if text or blocks:
            raise error("markdown_text_conflict")
        blocks = [{"type": "markdown", "text": arguments["markdown_text"]}]
    if not text and not blocks:
        raise error("no_text")
    links_names = is_true(arguments.get("link_names")) or arguments.get("parse") == "full"
    rendering = render(text, blocks, links_names)
    fields = {"text": text, "blocks": as_stored(blocks or [])}
    if metadata := structured(arguments, "metadata", dict, "invalid_metadata_format"):
        if not isinstance(metadata.get("event_type"), str) or not isinstance(metadata.get("event_payload"), dict):
            raise error("invalid_metadata_schema")
        fields["metadata"] = metadata
    return fields, rendering


def post(workspace, chat, parent, arguments):
    fields, rendering = read_content(arguments)
    message = workspace.store(BOT, chat, parent, fields)
    message.versions.append(rendering)
    workspace.deliver_message(message, message.wire)
    return message


@method(routes, "chat.postMessage", tier=5, scope="chat:write", takes_json=True)
def post_message(workspace, arguments):
    user = workspace.user_with_id(arguments.get("channel"))
    chat = workspace.CHATS[user] if user else find_chat(workspace, arguments.get("channel"))
    check_rate(workspace.channel_limit, chat)
    parent = find_parent(workspace, chat, arguments)
    text = arguments.get("text") or ""
    parts = [arguments]
    if len(text) > MAX_TEXT and not arguments.get("blocks"):
        # Slack makes several messages of a long text, and returns only the last.
        starts = range(0, min(len(text), 10 * MAX_TEXT), MAX_TEXT)
        parts = [arguments | {"text": text[start : start + MAX_TEXT]} for start in starts]
    posted = [post(workspace, chat, parent, part) for part in parts]
    return {"channel": chat, "ts": posted[-1].id, "message": posted[-1].wire}


def replace(workspace, message, arguments):
    fields, rendering = read_content(arguments)
    # The limit is on the bytes that are stored, in which a bare ampersand has become an entity.
    if len(re.sub(r"&(?!amp;|lt;|gt;)", "&amp;", fields["text"]).encode()) > MAX_TEXT:
        raise error("msg_too_long")
    old_types = {block["type"] for block in message.wire["blocks"]}
    new_types = {block["type"] for block in fields["blocks"]}
    if old_types == {"rich_text"} and new_types and "rich_text" not in new_types:
        raise error("block_mismatch")
    previous = message.wire
    ts = workspace.next_ts()
    message.wire = previous | fields | {"edited": {"user": BOT_USER, "ts": ts}}
    message.versions.append(rendering)
    event = {"type": "message", "subtype": "message_changed", "hidden": True, "ts": ts}
    workspace.deliver_message(message, event | {"message": message.wire, "previous_message": previous})


@method(routes, "chat.update", tier=3, scope="chat:write", takes_json=True)
def update(workspace, arguments):
    message = find_message(workspace, find_chat(workspace, arguments.get("channel")), arguments.get("ts"))
    if not message:
        raise error("message_not_found")
    if message.author != BOT:
        raise error("cant_update_message")
    replace(workspace, message, arguments)
    return {"channel": message.chat, "ts": message.id, "text": message.wire["text"], "message": message.wire}


@method(routes, "chat.postEphemeral", tier=4, scope="chat:write", takes_json=True)
def post_ephemeral(workspace, arguments):
    chat = find_chat(workspace, arguments.get("channel"))
    user = workspace.user_with_id(arguments.get("user"))
    if not user or chat not in (workspace.CHATS[None], workspace.CHATS[user]):
        raise error("user_not_in_channel")
    _, rendering = read_content(arguments)
    thread = arguments.get("thread_ts")
    if thread and not any(message.thread == thread for message in workspace.messages.values()):
        # Slack reports no error.
        workspace.refusals.append("chat.postEphemeral: not shown, because the thread has no replies yet")
    else:
        workspace.private.append({"user": user, "text": rendering.text()})
    return {"message_ts": workspace.next_ts()}


@routes.post("/actions/{click}")
async def respond(request):
    workspace = request.app[MOCK]
    body = parse_json(await request.read())
    if request.match_info["click"] not in workspace.clicks or body is None:
        raise Refusal("unknown response_url or invalid JSON", web.Response(status=404, text="invalid_url"))
    user, message = workspace.clicks[request.match_info["click"]]
    if is_true(body.get("replace_original", True)):
        replace(workspace, message, body)
    elif body.get("response_type") == "in_channel":
        post(workspace, message.chat, find_parent(workspace, message.chat, body), body)
    else:
        workspace.private.append({"user": user, "text": read_content(body)[1].text()})
    return web.json_response({"ok": True})


def is_in_range(message, arguments):
    for name, direction in (("oldest", 1), ("latest", -1)):
        if not arguments.get(name):
            continue
        if not re.fullmatch(r"\d+(\.\d+)?", arguments[name]):
            raise error(f"invalid_ts_{name}")
        distance = (Decimal(message.id) - Decimal(arguments[name])) * direction
        if distance < 0 or (distance == 0 and not is_true(arguments.get("inclusive"))):
            return False
    return True


def page(messages, arguments):
    cursor = arguments.get("cursor") or "0"
    if not cursor.isdecimal():
        raise error("invalid_cursor")
    end = int(cursor) + (int(arguments.get("limit") or 0) or 100)
    wires = [dict(message.wire) for message in messages[int(cursor) : end]]
    for wire in wires:
        if "metadata" in wire and not is_true(arguments.get("include_all_metadata")):
            wire["metadata"] = {"event_type": wire["metadata"]["event_type"]}
    if end >= len(messages):
        return {"messages": wires, "has_more": False}
    return {"messages": wires, "has_more": True, "response_metadata": {"next_cursor": str(end)}}


def readable_messages(workspace, arguments):
    chat = find_chat(workspace, arguments.get("channel"))
    check_scope(workspace, workspace.history_scope(chat))
    return [own for own in workspace.messages.values() if own.chat == chat and is_in_range(own, arguments)]


@method(routes, "conversations.history", tier=3)
def history(workspace, arguments):
    messages = readable_messages(workspace, arguments)
    return page([message for message in reversed(messages) if not message.thread], arguments)


@method(routes, "conversations.replies", tier=3)
def replies(workspace, arguments):
    messages = readable_messages(workspace, arguments)
    root = find_message(workspace, arguments["channel"], arguments.get("ts"))
    if not root:
        raise error("thread_not_found")
    return page([root, *(message for message in messages if message.thread == root.id)], arguments)
