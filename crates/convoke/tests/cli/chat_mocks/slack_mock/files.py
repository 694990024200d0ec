"""Slack's file downloads, and its upload in three steps."""

from dataclasses import dataclass

from aiohttp import web
from chat import BOT, File
from control import MOCK
from refusals import Refusal
from slack_mock.access import error, method, structured
from slack_mock.blocks import render
from slack_mock.messages import find_chat, find_parent
from slack_mock.workspace import BOT_TOKEN

routes = web.RouteTableDef()


@dataclass
class Upload:
    name: str
    length: int
    content: bytes | None = None


@method(routes, "files.info", tier=4, scope="files:read")
def info(workspace, arguments):
    if arguments.get("file") not in workspace.shared_files:
        raise error("file_not_found")
    return {"file": workspace.describe_file(arguments["file"])}


@routes.get("/files-pri/{team:[^-/]+}-{id}/{name:.+}")
async def download(request):
    workspace = request.app[MOCK]
    if request.headers.get("Authorization") != f"Bearer {BOT_TOKEN}" or not workspace.has_any("files:read"):
        redirect = web.Response(status=302, headers={"Location": f"{workspace.url}/signin"})
        raise Refusal("sent to the sign-in page: a download needs the bot token and files:read", redirect)
    file_id = request.match_info["id"]
    if file_id not in workspace.shared_files:
        raise web.HTTPNotFound
    content_type = workspace.describe_file(file_id)["mimetype"]
    return web.Response(body=workspace.shared_files[file_id].content, content_type=content_type)


@routes.get("/signin")
async def sign_in(_request):
    return web.Response(text="<!DOCTYPE html><title>Slack</title><h1>Sign in</h1>", content_type="text/html")


@method(routes, "files.getUploadURLExternal", tier=4, scope="files:write")
def begin_upload(workspace, arguments):
    length = arguments.get("length", "")
    if not arguments.get("filename") or not length.isdecimal() or int(length) == 0:
        raise error("invalid_arguments", response_metadata={"messages": ["filename and a length above 0 are required"]})
    file_id = f"F{next(workspace.numbers):08}"
    workspace.uploads[file_id] = Upload(arguments["filename"], int(length))
    return {"upload_url": f"{workspace.url}/upload/v1/{file_id}", "file_id": file_id}


@routes.post("/upload/v1/{id}")
async def receive_upload(request):
    upload = request.app[MOCK].uploads.get(request.match_info["id"])
    if not upload:
        raise web.HTTPNotFound
    if request.content_type == "multipart/form-data":
        parts = (await request.post()).values()
        content = next((part.file.read() for part in parts if isinstance(part, web.FileField)), b"")
    else:
        content = await request.read()
    if len(content) != upload.length:
        raise Refusal(f"{len(content)} bytes were sent for a length of {upload.length}", web.Response(status=400))
    upload.content = content
    return web.Response(text=f"OK - {len(content)}")


@method(routes, "files.completeUploadExternal", tier=4, scope="files:write", takes_json=True)
def complete_upload(workspace, arguments):
    listed = structured(arguments, "files", list, "invalid_arguments")
    if not listed:
        raise error("invalid_arguments")
    file_ids = [entry.get("id") for entry in listed]
    if not all(file_id in workspace.uploads and workspace.uploads[file_id].content for file_id in file_ids):
        raise error("file_not_found")
    channel = arguments.get("channel_id") or arguments.get("channels")
    chat = find_chat(workspace, channel) if channel else None
    for file_id in file_ids:
        upload = workspace.uploads.pop(file_id)
        workspace.shared_files[file_id] = File(upload.name, upload.content)
    if chat:
        share(workspace, chat, file_ids, arguments)
    return {"files": [{"id": entry["id"], "title": entry.get("title", "")} for entry in listed]}


def share(workspace, chat, file_ids, arguments):
    comment = arguments.get("initial_comment") or ""
    fields = {"text": comment, "blocks": [], "files": [workspace.describe_file(file_id) for file_id in file_ids]}
    message = workspace.store(BOT, chat, find_parent(workspace, chat, arguments), fields)
    if comment:
        message.versions.append(render(comment, None))
    for file_id in file_ids:
        workspace.record_file(chat, message.thread, workspace.shared_files[file_id])
    workspace.deliver_message(message, message.wire | {"subtype": "file_share"})
