"""Feishu's tenant tokens, scopes and general errors."""

from aiohttp import web
from control import MOCK
from feishu_mock.tenant import APP_ID, APP_SECRET
from refusals import Refusal, parse_json

routes = web.RouteTableDef()


def success(data):
    return web.json_response({"code": 0, "msg": "success", "data": data})


def error(code, message, status=400, headers=None):
    response = web.json_response({"code": code, "msg": message}, status=status, headers=headers)
    return Refusal(f"{code} {message}", response)


async def json_body(request):
    body = parse_json(await request.read())
    # The SDK asks for its token with no Content-Type at all.
    if body is None or ("Content-Type" in request.headers and request.content_type != "application/json"):
        raise error(9499, "Bad Request: the body must be a JSON object, sent as application/json")
    return body


def authorize(request, *scopes):
    """Checks the token, any one of the scopes, and the API's rate limit. Returns the tenant."""
    tenant = request.app[MOCK]
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme != "Bearer" or not token:
        raise error(99991661, "Missing access token for authorization.")
    if token not in tenant.tokens:
        refusal = error(99991663, "Invalid access token for authorization.")
        raise Refusal(None, refusal.response) if token in tenant.expired_tokens else refusal
    if scopes and not tenant.has_any(*scopes):
        message = f"Access denied. One of the following scopes is required: [{', '.join(scopes)}]."
        violations = [{"type": "action_scope_required", "subject": scope} for scope in scopes]
        body = {"code": 99991672, "msg": message, "error": {"permission_violations": violations}}
        raise Refusal(f"99991672 {message}", web.json_response(body, status=400))
    for limit in tenant.api_limits:
        if seconds := limit.retry_after(request.match_info.route):
            headers = {"x-ogw-ratelimit-limit": str(limit.count), "x-ogw-ratelimit-reset": str(seconds)}
            raise error(99991400, "request trigger frequency limit", 429, headers)
    return tenant


@routes.post("/open-apis/auth/v3/tenant_access_token/internal")
async def issue_token(request):
    tenant = request.app[MOCK]
    body = await json_body(request)
    if body.get("app_id") != APP_ID or not body.get("app_secret"):
        raise error(10003, "invalid param", 200)
    if body["app_secret"] != APP_SECRET:
        raise error(10014, "app secret invalid", 200)
    if not tenant.tokens:
        tenant.tokens.append(f"t-{next(tenant.numbers):040x}")
    return web.json_response({"code": 0, "msg": "ok", "tenant_access_token": tenant.tokens[-1], "expire": 7200})
