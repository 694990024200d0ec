"""Slack's Socket Mode: its address, envelopes and acknowledgements."""

import contextlib

from aiohttp import WSMsgType, web
from control import MOCK
from refusals import Refusal, parse_json
from slack_mock.access import method
from slack_mock.workspace import APP_ID, APP_TOKEN

MAX_CONNECTIONS = 10
routes = web.RouteTableDef()


@method(routes, "apps.connections.open", tier=3, scope="connections:write", tokens=(APP_TOKEN,))
def open_connection(workspace, _arguments):
    ticket = str(next(workspace.numbers))
    workspace.tickets.add(ticket)
    return {"url": f"ws{workspace.url.removeprefix('http')}/link/?ticket={ticket}&app_id={APP_ID}"}


@routes.get("/link/")
async def connect(request):
    workspace = request.app[MOCK]
    if request.query.get("ticket") not in workspace.tickets:
        raise Refusal("the ticket is unknown or used", web.Response(status=401))
    workspace.tickets.remove(request.query["ticket"])
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    count = len(workspace.deliveries.transports) + 1
    if count > MAX_CONNECTIONS:
        workspace.refusals.append("long connection: too_many_websockets")
        await socket.send_json({"type": "disconnect", "reason": "too_many_websockets"})
        return socket
    with contextlib.suppress(ConnectionError):
        await socket.send_json(
            {
                "type": "hello",
                "num_connections": count,
                "connection_info": {"app_id": APP_ID},
                "debug_info": {"host": "mock", "approximate_connection_time": 18060},
            }
        )
        with workspace.deliveries.connection(socket, request.transport):
            async for received in socket:
                if received.type != WSMsgType.ERROR:
                    acknowledge(workspace, received)
    return socket


async def send_event(socket, delivery, receipt):
    envelope = {"envelope_id": f"envelope-{receipt}", "payload": delivery.payload, "accepts_response_payload": False}
    if delivery.payload["type"] == "block_actions":
        envelope["type"] = "interactive"
    else:
        reason = "timeout" if delivery.attempts else ""
        envelope |= {"type": "events_api", "retry_attempt": delivery.attempts, "retry_reason": reason}
    await socket.send_json(envelope)


def acknowledge(workspace, received):
    answer = parse_json(received.data) if received.type == WSMsgType.TEXT else None
    prefix, _, receipt = str((answer or {}).get("envelope_id")).partition("-")
    if prefix == "envelope" and receipt.isdecimal() and int(receipt) in workspace.deliveries.receipts:
        workspace.deliveries.acknowledge(int(receipt), {})
    else:
        workspace.refusals.append(f"long connection: expected text with a known envelope_id, got {received.data!r}")
