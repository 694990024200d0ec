"""Feishu's APIs that describe the bot, its scopes, its organisation and its users."""

from aiohttp import web
from feishu_mock.access import authorize, error, json_body, success
from feishu_mock.tenant import BOT_ID, BOT_NAME, TENANT_KEY, ids

routes = web.RouteTableDef()


@routes.get("/open-apis/bot/v3/info")
async def bot(request):
    authorize(request)
    described = {"activate_status": 2, "app_name": BOT_NAME, "avatar_url": "", "ip_white_list": [], "open_id": BOT_ID}
    return web.json_response({"code": 0, "msg": "ok", "bot": described})


@routes.get("/open-apis/application/v6/scopes")
async def scopes(request):
    tenant = authorize(request)
    listed = [
        {"scope_name": scope, "grant_status": 1 if tenant.has_any(scope) else 2, "scope_type": "tenant"}
        for scope in tenant.SCOPES
    ]
    return success({"scopes": listed})


@routes.get("/open-apis/tenant/v2/tenant/query")
async def organisation(request):
    authorize(request, "tenant:tenant:readonly")
    return success({"tenant": {"name": "Home", "display_id": "F0001", "tenant_tag": 0, "tenant_key": TENANT_KEY}})


@routes.post("/open-apis/contact/v3/users/basic_batch")
async def names(request):
    tenant = authorize(request, "contact:user.basic_profile:readonly")
    user_ids = (await json_body(request)).get("user_ids")
    if not isinstance(user_ids, list) or not 1 <= len(user_ids) <= 10 or not all(map(tenant.user_with_id, user_ids)):
        raise error(40001, "param is invalid")
    users = [{"user_id": user_id, "name": tenant.user_with_id(user_id).title()} for user_id in user_ids]
    return success({"users": users})


@routes.get("/open-apis/contact/v3/users/{id}")
async def user(request):
    tenant = authorize(request, "contact:contact.base:readonly")
    name = tenant.user_with_id(request.match_info["id"])
    if name in (None, "stranger"):
        raise error(41050, "no user authority error")
    described = ids(tenant.USERS[name])
    if tenant.has_any("contact:user.base:readonly"):
        described["name"] = name.title()
    return success({"user": described})
