"""Puts the Slack mock together."""

from control import application
from slack_mock import connection, directory, files, messages
from slack_mock.workspace import APP_TOKEN, BOT_TOKEN, Workspace


def create(url):
    workspace = Workspace(url, connection.send_event)
    app = application(workspace, connection.routes, directory.routes, files.routes, messages.routes)
    return app, {"app_token": APP_TOKEN, "bot_token": BOT_TOKEN}
