"""Slack's methods that describe a token and a user."""

from aiohttp import web
from slack_mock.access import error, method
from slack_mock.workspace import (
    APP_ID,
    APP_TOKEN,
    BOT_ID,
    BOT_TOKEN,
    BOT_USER,
    TEAM,
    team_of,
)

routes = web.RouteTableDef()


@method(routes, "auth.test", tier=5, tokens=(APP_TOKEN, BOT_TOKEN))
def identify(workspace, arguments):
    if arguments["token"] == APP_TOKEN:
        return {"app_name": "Convoke", "app_id": APP_ID}
    return {
        "url": f"{workspace.url}/",
        "team": "Home",
        "team_id": TEAM,
        "user": "convoke",
        "user_id": BOT_USER,
        "bot_id": BOT_ID,
        "is_enterprise_install": False,
    }


@method(routes, "users.info", tier=4, scope="users:read")
def user(workspace, arguments):
    user_id = arguments.get("user")
    name = "convoke" if user_id == BOT_USER else workspace.user_with_id(user_id)
    if not name:
        raise error("user_not_found")
    return {
        "user": {
            "id": user_id,
            "team_id": team_of(name),
            "name": name,
            "real_name": name.title(),
            # Many people leave the display name empty.
            "profile": {"real_name": name.title(), "display_name": "" if name == "bob" else name.title()},
            "is_bot": user_id == BOT_USER,
            "is_restricted": False,
            "is_ultra_restricted": False,
            "deleted": False,
        }
    }
