"""Receivers of notices: a Standard Webhooks endpoint and the group webhooks of four chat platforms."""

import base64
import hmac
import re
import time

from aiohttp import web
from refusals import RateLimit, Refusal, parse_json, recording
from slack_mock.blocks import BROADCAST, unescape
from standardwebhooks import Webhook, WebhookVerificationError

SECRETS = {
    "json": "whsec_" + base64.b64encode(b"the mock receiver's signing key").decode(),
    "feishu": "mock-feishu-signing-key",
    "dingtalk": "SECmock-dingtalk-signing-key",
}
HOUR = 3600
DINGTALK_BLOCK_SECONDS = 600


def feishu_reply(code, message):
    return web.json_response({"code": code, "msg": message, "data": {}})


def errcode_reply(code, message):
    return web.json_response({"errcode": code, "errmsg": message})


def refuse(response):
    return Refusal(response.text, response)


def rate_limited(name):
    if name == "feishu":
        return feishu_reply(11232, "frequency limited")
    if name == "dingtalk":
        return errcode_reply(410100, "send too fast")
    if name == "wecom":
        return errcode_reply(45009, "api freq out of limit")
    return web.Response(status=429, text="rate_limited", headers={"Retry-After": "1"})


def sign(key, message):
    return base64.b64encode(hmac.digest(key.encode(), message.encode(), "sha256")).decode()


def is_recent(timestamp, units_per_second):
    return timestamp.isdecimal() and abs(int(timestamp) / units_per_second - time.time()) <= HOUR


def string_at(body, *path):
    for key in path:
        body = body.get(key) if isinstance(body, dict) else None
    return body if isinstance(body, str) else None


# Each check returns the text and whether it mentions everyone. `body` is None unless a JSON object was sent.


def check_json(request, raw, body):
    if body is None or "webhook-id" not in request.headers:
        raise refuse(web.Response(status=400, text="expected a JSON object and a webhook-id"))
    if "unsigned" not in request.query:
        try:
            Webhook(SECRETS["json"]).verify(raw, dict(request.headers))
        except WebhookVerificationError as error:
            raise refuse(web.Response(status=401, text=str(error))) from error
    return raw.decode(), False


def check_feishu(request, raw, body):
    text = string_at(body, "content", "text")
    if not text or body.get("msg_type") != "text" or len(raw) > 20 * 1024:
        raise refuse(feishu_reply(9499, "Bad Request"))
    timestamp = str(body.get("timestamp"))
    is_signed = is_recent(timestamp, 1) and body.get("sign") == sign(f"{timestamp}\n{SECRETS['feishu']}", "")
    if not is_signed and "unsigned" not in request.query:
        raise refuse(feishu_reply(19021, "sign match fail or timestamp is not within one hour from current time"))
    return text, bool(re.search(r"<at\s[^>]*id\s*=\s*[\"']?all\b", text))


def check_dingtalk(request, raw, body):
    if request.content_type != "application/json":
        raise refuse(errcode_reply(43004, "invalid Content-Type"))
    if "unsigned" not in request.query:
        timestamp = request.query.get("timestamp", "")
        if not is_recent(timestamp, 1000):
            raise refuse(errcode_reply(310000, "invalid timestamp"))
        if request.query.get("sign") != sign(SECRETS["dingtalk"], f"{timestamp}\n{SECRETS['dingtalk']}"):
            raise refuse(errcode_reply(310000, "sign not match"))
    if len(raw) > 20000:
        raise refuse(errcode_reply(460101, "message too long, exceed 20000 bytes"))
    if body is not None and body.get("msgtype") != "text":
        raise refuse(errcode_reply(400105, "unsupported message type"))
    text = string_at(body, "text", "content")
    if not text:
        raise refuse(errcode_reply(40035, "missing parameter json"))
    return text, bool(body.get("at", {}).get("isAtAll"))


def check_wecom(_request, _raw, body):
    if body is None:
        raise refuse(errcode_reply(93017, "invalid json request"))
    if body.get("msgtype") != "text":
        raise refuse(errcode_reply(40008, "invalid message type"))
    text = string_at(body, "text", "content")
    if not text:
        raise refuse(errcode_reply(44004, "empty content"))
    if len(text.encode()) > 2048:
        raise refuse(errcode_reply(40058, "text.content exceed max length 2048"))
    mentioned = body["text"].get("mentioned_list", []) + body["text"].get("mentioned_mobile_list", [])
    return text, "@all" in mentioned or "<@all>" in text


def check_slack(_request, _raw, body):
    if body is None:
        raise refuse(web.Response(status=400, text="invalid_payload"))
    text = string_at(body, "text")
    if not text:
        raise refuse(web.Response(status=400, text="no_text"))
    return unescape(text[:40000]), bool(BROADCAST.search(text))


CHECKS = {
    "json": check_json,
    "feishu": check_feishu,
    "dingtalk": check_dingtalk,
    "wecom": check_wecom,
    "slack": check_slack,
}


class Receivers:
    def __init__(self):
        self.received = []
        self.refusals = []
        self.attempts = 0
        self.down = False
        self.limited_next = 0
        self.dingtalk_blocked_until = 0
        self.limits = {
            "json": [],
            "feishu": [RateLimit(5, 1), RateLimit(100, 60)],
            "dingtalk": [RateLimit(20, 60)],
            "wecom": [RateLimit(20, 60)],
            # One a second, with short bursts.
            "slack": [RateLimit(5, 5)],
        }

    def check_rate(self, name):
        if name == "dingtalk" and time.monotonic() < self.dingtalk_blocked_until:
            raise refuse(rate_limited(name))
        if any(limit.retry_after() for limit in self.limits[name]):
            if name == "dingtalk":
                self.dingtalk_blocked_until = time.monotonic() + DINGTALK_BLOCK_SECONDS
            raise refuse(rate_limited(name))

    async def receive(self, request):
        name = request.path[1:]
        raw = await request.read()
        self.attempts += 1
        if self.down:
            return web.Response(status=503, text="Service Unavailable")
        if self.limited_next:
            self.limited_next -= 1
            return rate_limited(name)
        body = parse_json(raw) if request.content_type == "application/json" else None
        text, mentions_everyone = CHECKS[name](request, raw, body)
        self.check_rate(name)
        self.received.append(
            {
                "format": name,
                "id": request.headers["webhook-id"] if name == "json" else None,
                "text": text.replace("\u200b", ""),
                "body": body,
                "mentions_everyone": mentions_everyone,
            }
        )
        if name == "feishu":
            return feishu_reply(0, "success")
        if name in ("dingtalk", "wecom"):
            return errcode_reply(0, "ok")
        return web.Response(text="ok") if name == "slack" else web.Response(status=204)

    async def configure(self, request):
        for name, value in (await request.json()).items():
            if name not in ("down", "limited_next"):
                raise KeyError(name)
            setattr(self, name, value)
        return web.json_response({})

    async def state(self, _request):
        return web.json_response({"received": self.received, "attempts": self.attempts, "refusals": self.refusals})


def create(_url):
    receivers = Receivers()
    app = web.Application(middlewares=[recording(receivers.refusals)], client_max_size=16 << 20)
    app.add_routes([web.post(f"/{name}", receivers.receive) for name in CHECKS])
    app.add_routes([web.post("/control/configure", receivers.configure), web.get("/control/state", receivers.state)])
    return app, {"secrets": SECRETS}
