"""Puts the Feishu mock together."""

from control import application
from feishu_mock import access, connection, directory, files, messages
from feishu_mock.tenant import APP_ID, APP_SECRET, Tenant


def create(url):
    tenant = Tenant(url, connection.send_event)
    app = application(tenant, access.routes, connection.routes, directory.routes, files.routes, messages.routes)
    return app, {"app_id": APP_ID, "app_secret": APP_SECRET}
