"""What every method of Slack's Web API does: it reads arguments and checks the token, scope and rate."""

from aiohttp import web
from control import MOCK
from refusals import Refusal, parse_json
from slack_mock.workspace import APP_TOKEN, BOT_TOKEN


def error(code, **details):
    reason = f"{code} {details}" if details else code
    return Refusal(reason, web.json_response({"ok": False, "error": code, **details}))


def check_rate(limit, key):
    if seconds := limit.retry_after(key):
        body = {"ok": False, "error": "ratelimited"}
        raise Refusal("ratelimited", web.json_response(body, status=429, headers={"Retry-After": str(seconds)}))


def scopes_of(workspace, token):
    return [scope for scope in workspace.granted_scopes() if (scope == "connections:write") == (token == APP_TOKEN)]


def check_scope(workspace, scope, token=BOT_TOKEN):
    if scope not in scopes_of(workspace, token):
        raise error("missing_scope", needed=scope, provided=",".join(scopes_of(workspace, token)))


def is_true(value):
    return value in (True, "true", "1")


def structured(arguments, name, expected, code):
    """An argument that is JSON in a string when it comes in a form. None if it was not given."""
    value = arguments.get(name)
    if value is None or isinstance(value, expected):
        return value
    parsed = parse_json(value, expected)
    if parsed is None:
        raise error(code)
    return parsed


async def read_arguments(request, takes_json):
    arguments = dict(request.query)
    if request.content_type != "application/json":
        return arguments | dict(await request.post())
    # The other methods ignore a JSON body, and then miss their arguments.
    if takes_json and (raw := await request.read()):
        body = parse_json(raw)
        if body is None:
            raise error("invalid_json")
        arguments |= body
    return arguments


def method(routes, name, tier, scope=None, tokens=(BOT_TOKEN,), takes_json=False):
    """Registers `handler(workspace, arguments)`, which returns the fields of a successful reply."""

    def register(handler):
        async def call(request):
            workspace = request.app[MOCK]
            arguments = await read_arguments(request, takes_json)
            scheme, _, token = request.headers.get("Authorization", "").partition(" ")
            if scheme != "Bearer" or not token:
                raise error("not_authed")
            if token not in (APP_TOKEN, BOT_TOKEN):
                raise error("invalid_auth")
            if token not in tokens:
                raise error("not_allowed_token_type")
            if scope:
                check_scope(workspace, scope, token)
            check_rate(workspace.tier_limits[tier], name)
            reply = handler(workspace, arguments | {"token": token})
            if name == "chat.postMessage":
                workspace.maybe_lose_reply(request)
            headers = {"x-oauth-scopes": ",".join(scopes_of(workspace, token))}
            return web.json_response({"ok": True, **reply}, headers=headers)

        routes.get(f"/api/{name}")(call)
        routes.post(f"/api/{name}")(call)
        return handler

    return register
