"""The control API of the chat mocks, which mock.py documents, and the application around it."""

import asyncio
import base64

from aiohttp import web
from chat import File
from refusals import recording

MOCK = web.AppKey("mock")
routes = web.RouteTableDef()


def application(mock, *platform_routes):
    async def delivering(_app):
        task = asyncio.create_task(mock.deliveries.run())
        yield
        task.cancel()

    async def disconnect(_app):
        mock.deliveries.drop()

    app = web.Application(middlewares=[recording(mock.refusals), failing], client_max_size=128 << 20)
    app[MOCK] = mock
    app.cleanup_ctx.append(delivering)
    app.on_shutdown.append(disconnect)
    for table in (routes, *platform_routes):
        app.add_routes(table)
    return app


@web.middleware
async def failing(request, handler):
    mock = request.app[MOCK]
    if mock.fail_next and not request.path.startswith("/control/") and "Upgrade" not in request.headers:
        mock.fail_next -= 1
        return web.Response(status=500, text="Internal Server Error")
    return await handler(request)


@routes.post("/control/message")
async def message(request):
    mock = request.app[MOCK]
    body = await request.json()
    user = body["user"]
    chat = {"direct": mock.CHATS[user], "group": mock.CHATS[None]}[body["chat"]]
    file = File(body["file"]["name"], base64.b64decode(body["file"]["base64"])) if body.get("file") else None
    parent = mock.messages[body["thread"]] if body.get("thread") else None
    if parent and parent.chat != chat:
        raise ValueError("the thread is in another chat")
    written = mock.write(user, chat, body.get("text") or "", bool(body.get("mention")), file, parent)
    return web.json_response({"id": written.id})


@routes.post("/control/redeliver")
async def redeliver(request):
    mock = request.app[MOCK]
    mock.redeliver(mock.messages[(await request.json())["id"]])
    return web.json_response({})


@routes.post("/control/click")
async def click(request):
    mock = request.app[MOCK]
    body = await request.json()
    clicked = mock.messages[body["message"]]
    buttons = next((version.buttons for version in reversed(clicked.versions) if version.buttons), None)
    if not buttons:
        raise ValueError("the message never had buttons")
    button = buttons[["approve", "reject"].index(body["button"])]
    answer = await mock.deliveries.ask(mock.click_event(body["user"], clicked, button))
    if answer is None:
        mock.refusals.append("a click was not acknowledged in time")
        return web.json_response({"acknowledged": False, "toast": None})
    toast = answer.get("toast")
    if toast:
        mock.private.append({"user": body["user"], "text": toast})
    return web.json_response({"acknowledged": True, "toast": toast})


@routes.post("/control/drop")
async def drop(request):
    request.app[MOCK].deliveries.drop()
    return web.json_response({})


@routes.post("/control/configure")
async def configure(request):
    mock = request.app[MOCK]
    for name, value in (await request.json()).items():
        if name == "expire_token":
            if value:
                mock.expire_tokens()
        elif name in ("missing_scopes", "fail_next", "lose_next_reply"):
            setattr(mock, name, value)
        else:
            raise KeyError(name)
    return web.json_response({})


@routes.get("/control/state")
async def state(request):
    mock = request.app[MOCK]
    messages = [
        {
            "id": posted.id,
            **mock.place(posted.chat, posted.thread),
            "text": posted.versions[-1].text(),
            "has_buttons": bool(posted.versions[-1].buttons),
            "edits": len(posted.versions) - 1,
            "mentions_everyone": any(version.mentions_everyone for version in posted.versions),
        }
        for posted in mock.messages.values()
        if posted.versions
    ]
    return web.json_response(
        {
            "connections": len(mock.deliveries.transports),
            "unacknowledged": len(mock.deliveries.pending),
            "users": dict(mock.USERS),
            "messages": messages,
            "private": mock.private,
            "files": mock.files,
            "refusals": mock.refusals,
        }
    )
