"""Feishu's long connection: its address, pings, events and acknowledgements."""

import base64
import contextlib
import json

from aiohttp import WSMsgType, web
from control import MOCK
from feishu_mock import frames
from feishu_mock.access import error, json_body, success
from feishu_mock.messages import replace_card
from feishu_mock.tenant import APP_ID, APP_SECRET
from refusals import Refusal, parse_json

SERVICE = 33554678
# Large enough to need all 64 bits.
LOG_ID = 2**63 + 12345
MAX_CONNECTIONS = 50
CLIENT_CONFIG = {"ReconnectCount": -1, "ReconnectInterval": 1, "ReconnectNonce": 1, "PingInterval": 10}
routes = web.RouteTableDef()


@routes.post("/callback/ws/endpoint")
async def endpoint(request):
    tenant = request.app[MOCK]
    body = await json_body(request)
    if not body.get("AppID") or not body.get("AppSecret"):
        raise error(1000040344, "app_id and app_secret are required", 200)
    if (body["AppID"], body["AppSecret"]) != (APP_ID, APP_SECRET):
        raise error(1000040345, "app_id or app_secret is invalid", 200)
    ticket = str(next(tenant.numbers))
    tenant.tickets.add(ticket)
    url = f"ws{tenant.url.removeprefix('http')}/ws/v2?device_id={ticket}&service_id={SERVICE}&ticket={ticket}"
    return success({"URL": url, "ClientConfig": CLIENT_CONFIG})


def handshake_error(code, message):
    headers = {"handshake-status": "514", "handshake-msg": message, "handshake-autherrcode": str(code)}
    return Refusal(f"{code} {message}", web.Response(status=400, headers=headers))


@routes.get("/ws/v2")
async def connect(request):
    tenant = request.app[MOCK]
    if request.query.get("ticket") not in tenant.tickets:
        raise handshake_error(1000040345, "the ticket is unknown or used")
    tenant.tickets.remove(request.query["ticket"])
    if len(tenant.deliveries.transports) >= MAX_CONNECTIONS:
        raise handshake_error(1000040350, "too many connections")
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    with tenant.deliveries.connection(socket, request.transport), contextlib.suppress(ConnectionError):
        async for received in socket:
            try:
                if received.type == WSMsgType.TEXT:
                    raise ValueError("a frame must be binary")
                if received.type == WSMsgType.BINARY:
                    await handle_frame(tenant, socket, frames.decode(received.data))
            except (ValueError, Refusal) as problem:
                tenant.refusals.append(f"long connection: {problem}")
    return socket


async def send_event(socket, delivery, receipt):
    payload = json.dumps(delivery.payload, ensure_ascii=False).encode()
    count = 1 if receipt % 2 else 3
    size = len(payload) // count + 1
    for index in [0] if count == 1 else [1, 0, 2]:
        headers = {
            "type": "event",
            "message_id": f"delivery-{receipt}",
            "sum": str(count),
            "seq": str(index),
            "trace_id": f"trace-{receipt}",
        }
        frame = {"SeqID": receipt, "LogID": LOG_ID, "service": SERVICE, "method": frames.DATA, "headers": headers}
        await socket.send_bytes(frames.encode(frame | {"payload": payload[index * size : (index + 1) * size]}))


async def handle_frame(tenant, socket, frame):
    if frame["service"] != SERVICE:
        raise ValueError("`service` must be the service_id of the connection's URL")
    kind = (frame["method"], frame["headers"].get("type"))
    if kind == (frames.CONTROL, "ping"):
        pong = frame | {"headers": {"type": "pong"}, "payload": json.dumps(CLIENT_CONFIG).encode()}
        await socket.send_bytes(frames.encode(pong))
    elif kind == (frames.DATA, "event"):
        acknowledge(tenant, frame)
    else:
        raise ValueError(f"unexpected method and type {kind}")


def acknowledge(tenant, frame):
    receipt = frame["SeqID"]
    headers = frame["headers"]
    delivery = tenant.deliveries.receipts.get(receipt)
    if not delivery or frame["LogID"] != LOG_ID or headers.get("message_id") != f"delivery-{receipt}":
        raise ValueError("an acknowledgement must repeat the ids and headers of the event's frame")
    if (headers.get("sum"), headers.get("seq")) not in (("1", "0"), ("3", "2")):
        raise ValueError("only the frame that completes an event is acknowledged")
    response = parse_json(frame["payload"])
    if response is None or not isinstance(response.get("code"), int):
        raise ValueError("an acknowledgement's payload must be JSON with a numeric `code`")
    if response["code"] != 200:
        return
    toast = None
    if response.get("data") and delivery.payload["header"]["event_type"] == "card.action.trigger":
        toast = answer_click(tenant, delivery.payload["event"], response["data"])
    tenant.deliveries.acknowledge(receipt, {"toast": toast})


def answer_click(tenant, event, data):
    """Applies the card in the answer to a click, if there is one, and returns the text of its toast."""
    answer = parse_json(base64.b64decode(data, validate=True)) if isinstance(data, str) else None
    if answer is None:
        raise ValueError("`data` must be the base64 of a JSON object")
    if card := answer.get("card"):
        if card.get("type") != "raw":
            raise ValueError("the card in an answer must have the type `raw`")
        replace_card(tenant, tenant.messages[event["context"]["open_message_id"]], card.get("data"))
    toast = answer.get("toast")
    if not toast:
        return None
    if toast.get("type", "info") not in ("info", "success", "warning", "error") or not toast.get("content"):
        raise ValueError(f"invalid toast {toast}")
    return toast["content"]
