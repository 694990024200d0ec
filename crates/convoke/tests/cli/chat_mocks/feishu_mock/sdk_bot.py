"""A bot made with the lark-oapi SDK, for prove.py."""

import io
import json
import logging
import threading

import lark_oapi as lark
import requests
from lark_oapi.api.application.v6 import ListScopeRequest
from lark_oapi.api.contact.v3 import BasicBatchUserRequest, BasicBatchUserRequestBody
from lark_oapi.api.im import v1 as im
from lark_oapi.api.tenant.v2 import QueryTenantRequest
from lark_oapi.event.callback.model.p2_card_action_trigger import (
    P2CardActionTriggerResponse,
)
from lark_oapi.ws.exception import ClientException


def card(markdown, *more):
    elements = [{"tag": "markdown", "content": markdown}, *more]
    return json.dumps({"schema": "2.0", "config": {"update_multi": True}, "body": {"elements": elements}})


def button_column(choice):
    behavior = {"type": "callback", "value": {"choice": choice}}
    button = {"tag": "button", "text": {"tag": "plain_text", "content": choice}, "behaviors": [behavior]}
    return {"tag": "column", "elements": [button]}


def data_of(response):
    assert response.success(), (response.code, response.msg)
    return response.data


class Bot:
    EVERYONE = "<at id=all></at>"

    def __init__(self, started):
        self.started = started
        builder = lark.Client.builder().app_id(started["app_id"]).app_secret(started["app_secret"])
        self.client = builder.domain(started["url"]).timeout(30).build()
        self.events = []

    def socket(self, secret):
        handler = lark.EventDispatcherHandler.builder("", "")
        handler.register_p2_im_message_receive_v1(lambda received: self.events.append(received.event))
        handler.register_p2_card_action_trigger(self.answer_click)
        return lark.ws.Client(
            self.started["app_id"], secret, lark.LogLevel.CRITICAL, handler.build(), domain=self.started["url"]
        )

    def connect(self):
        threading.Thread(target=self.socket(self.started["app_secret"]).start, daemon=True).start()

    def close(self):
        # The SDK cannot disconnect, and would complain when the mock goes away.
        logging.disable()

    def answer_click(self, click):
        event = click.event
        assert (event.operator.open_id, event.operator.tenant_key) == ("ou_bob", click.header.tenant_key)
        content = f"{event.action.value['choice']} on {event.context.open_message_id}"
        return P2CardActionTriggerResponse({"toast": {"type": "info", "content": content}})

    def texts(self, message_id):
        messages = [event.message for event in self.events if event.message.message_id == message_id]
        return [json.loads(message.content)["text"] for message in messages]

    def download(self):
        message = next(event.message for event in self.events if event.message.message_type == "file")
        request = im.GetMessageResourceRequest.builder().message_id(message.message_id).type("file")
        response = self.client.im.v1.message_resource.get(
            request.file_key(json.loads(message.content)["file_key"]).build()
        )
        assert response.success(), response.msg
        return response.file.read()

    def check_mention_by_stranger(self, message_id):
        event = self.events[-1]
        request = lark.BaseRequest.builder().http_method(lark.HttpMethod.GET).uri("/open-apis/bot/v3/info")
        info = json.loads(self.client.request(request.token_types({lark.AccessTokenType.TENANT}).build()).raw.content)
        assert self.texts(message_id) == ["@_user_1 Hello"]
        assert (event.message.chat_type, event.message.mentions[0].id.open_id) == ("group", info["bot"]["open_id"])
        tenant = data_of(self.client.tenant.v2.tenant.query(QueryTenantRequest.builder().build())).tenant
        assert self.events[0].sender.tenant_key == tenant.tenant_key != event.sender.tenant_key

    def send(self, parent, content, message_type="interactive", uuid=None):
        body = im.ReplyMessageRequestBody({"msg_type": message_type, "content": content, "uuid": uuid})
        request = im.ReplyMessageRequest.builder().message_id(parent).request_body(body).build()
        return self.client.im.v1.message.reply(request)

    def reply(self, parent, markdown, buttons=False):
        columns = {"tag": "column_set", "columns": [button_column("approve"), button_column("reject")]}
        return data_of(self.send(parent, card(markdown, columns) if buttons else card(markdown))).message_id

    def try_reply(self, parent, markdown):
        try:
            return self.send(parent, card(markdown), uuid=markdown).success()
        except (requests.ConnectionError, ValueError):
            return False

    def check_recovery(self, parent, markdown):
        first = data_of(self.send(parent, card(markdown), uuid=markdown)).message_id
        assert data_of(self.send(parent, card("Another"), uuid=markdown)).message_id == first

    def patch(self, message_id, content):
        body = im.PatchMessageRequestBody({"content": content})
        request = im.PatchMessageRequest.builder().message_id(message_id).request_body(body).build()
        return self.client.im.v1.message.patch(request)

    def update(self, message_id, markdown):
        response = self.patch(message_id, card(markdown))
        assert response.success(), response.msg

    def upload_file(self, name, content):
        body = im.CreateFileRequestBody.builder().file_type("stream").file_name(name).file(io.BytesIO(content))
        return self.client.im.v1.file.create(im.CreateFileRequest.builder().request_body(body.build()).build())

    def upload_image(self, content):
        body = im.CreateImageRequestBody.builder().image_type("message").image(io.BytesIO(content))
        return self.client.im.v1.image.create(im.CreateImageRequest.builder().request_body(body.build()).build())

    def upload(self, parent, name, content):
        key = data_of(self.upload_file(name, content)).file_key
        data_of(self.send(parent, json.dumps({"file_key": key}), "file"))

    def check_identity(self, users):
        scopes = data_of(self.client.application.v6.scope.list(ListScopeRequest.builder().build())).scopes
        assert "im:resource" in [scope.scope_name for scope in scopes if scope.grant_status == 1]
        body = BasicBatchUserRequestBody({"user_ids": [users["alice"]]})
        found = self.client.contact.v3.user.basic_batch(BasicBatchUserRequest.builder().request_body(body).build())
        assert data_of(found).users[0].name == "Alice"

    def check_refusals(self, control):
        body = im.CreateMessageRequestBody({"receive_id": "ou_bob", "msg_type": "interactive", "content": card("Hi")})
        request = im.CreateMessageRequest.builder().receive_id_type("open_id").request_body(body).build()
        posted = data_of(self.client.im.v1.message.create(request)).message_id
        image = data_of(self.upload_image(b"\x89PNG\r\n\x1a\n")).image_key
        table = "|a|\n|-|\n|1|\n\n"
        self.update(posted, f"![chart]({image}) `{self.EVERYONE}`\n\n{table * 3}```\n{table}![x](y)\n```")
        assert not control.message(posted)["mentions_everyone"]

        refused = [
            (self.send(posted, card("x" * 31000)), "length of the message"),
            (self.send(posted, card("![chart](chart.png)")), "200570"),
            (self.send(posted, card(table * 4)), "11310"),
            (self.send(posted, card("<at id=ou_nobody></at>")), "100290"),
            (self.send(posted, card("Hi", {"tag": "action"})), "200861"),
            (self.send(posted, card("Hi", {"tag": "hr", "colour": "red"})), "200621"),
            (self.send(posted, card("Hi"), uuid="u" * 51), "uuid"),
            (self.send("om_unknown", card("Hi")), "message_id"),
            (self.upload_file("empty", b""), "can't be 0"),
            (self.upload_image(b"<svg/>"), "image format"),
        ]
        for response, expected in refused:
            assert expected in response.msg, (expected, response.msg)
        assert len(control.state()["refusals"]) == len(refused)
        assert any(self.patch(posted, card("Again")).code == 230020 for _ in range(40))
        control.post("configure", missing_scopes=["im:resource"])
        assert self.upload_file("a", b"a").code == 99991672
        control.post("configure", expire_token=True)
        assert self.send(posted, card("Hi")).code == 99991663
        try:
            self.socket("wrong")._get_conn_url()
        except ClientException as error:
            assert error.code == 1000040345, error
        else:
            raise AssertionError("a wrong secret was accepted")
