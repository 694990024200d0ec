"""Feishu's APIs to download what a user sent and to upload files and images."""

from urllib.parse import quote

from aiohttp import web
from chat import File
from feishu_mock.access import authorize, error, success
from feishu_mock.messages import READ_SCOPES

UPLOAD_SCOPES = ("im:resource", "im:resource:upload")
FILE_TYPES = ("opus", "mp4", "pdf", "doc", "xls", "ppt", "stream")
IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF", b"BM", b"II*\0", b"MM\0*", b"\0\0\1\0")
routes = web.RouteTableDef()


@routes.get("/open-apis/im/v1/messages/{id}/resources/{key}")
async def download(request):
    tenant = authorize(request, *READ_SCOPES, "im:message.history:readonly")
    key = request.match_info["key"]
    if request.query.get("type") != ("image" if key.startswith("img_") else "file"):
        raise error(234001, "Invalid request param.")
    file = tenant.resources.get((request.match_info["id"], key))
    if not file:
        raise error(234003, "File not in message.")
    headers = {"Content-Disposition": f'attachment; filename="{quote(file.name)}"'}
    # A JSON file has the same content type as an error, so a client must go by the status.
    content_type = "application/json" if file.name.endswith(".json") else "application/octet-stream"
    return web.Response(body=file.content, content_type=content_type, headers=headers)


async def read_form(request):
    """The parts by name. `request.post()` would decode a part with no filename as text, and the SDK gives none."""
    if request.content_type != "multipart/form-data":
        raise error(234001, "Invalid request param: the body must be multipart/form-data")
    form = {}
    async for part in await request.multipart():
        form[part.name] = File(part.filename or "", bytes(await part.read()))
    return form


def text_part(form, name):
    return form[name].content.decode() if name in form else None


def content_part(form, name, max_megabytes):
    if name not in form:
        raise error(234001, f"Invalid request param: {name} is missing")
    content = form[name].content
    if not content:
        raise error(234010, "File's size can't be 0.")
    if len(content) > max_megabytes << 20:
        raise error(234006, "The file size exceed the max value.")
    return content


@routes.post("/open-apis/im/v1/files")
async def upload_file(request):
    tenant = authorize(request, *UPLOAD_SCOPES)
    form = await read_form(request)
    file_type = text_part(form, "file_type")
    name = text_part(form, "file_name")
    if file_type not in FILE_TYPES or not name:
        raise error(234001, "Invalid request param.")
    key = f"file_v3_{next(tenant.numbers):08x}"
    tenant.uploads[key] = (file_type, File(name, content_part(form, "file", 30)))
    return success({"file_key": key})


@routes.post("/open-apis/im/v1/images")
async def upload_image(request):
    tenant = authorize(request, *UPLOAD_SCOPES)
    form = await read_form(request)
    if text_part(form, "image_type") != "message":
        raise error(234001, "Invalid request param.")
    content = content_part(form, "image", 10)
    if not content.startswith(IMAGE_SIGNATURES) and content[4:12] != b"ftypheic":
        raise error(234011, "Can't recognize the image format.")
    key = f"img_v3_{next(tenant.numbers):08x}"
    tenant.uploads[key] = ("image", File(form["image"].name, content))
    return success({"image_key": key})
