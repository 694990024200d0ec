"""Validates and renders the part of Slack's Block Kit that a chat bot needs."""

import re

from markup import Rendering, unescape_markdown, without_code
from slack_mock.access import error

MAX_BLOCKS = 50
MAX_MARKDOWN = 12000
BROADCAST = re.compile(r"<!(?:channel|here|everyone|group)(?:\|[^>]*)?>")
BARE_BROADCAST = re.compile(r"(?<!\w)@(?:channel|here|everyone)\b")
BLOCK_PROPERTIES = {
    "markdown": "text",
    "section": "text fields accessory expand",
    "header": "text level",
    "divider": "",
    "context": "elements",
    "actions": "elements",
    "rich_text": "elements",
}
RICH_TEXT_CONTAINERS = ("rich_text_section", "rich_text_preformatted", "rich_text_quote", "rich_text_list")


def unescape(text):
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def require(condition, problem):
    if not condition:
        raise error("invalid_blocks", errors=[problem])


def check_object(value, types, properties):
    require(isinstance(value, dict) and value.get("type") in types, f"expected an object of type {', '.join(types)}")
    unknown = set(value) - {"type", *properties.split()}
    require(not unknown, f"invalid additional property in {value['type']}: {sorted(unknown)}")


def check_length(value, kind, name, most):
    require(isinstance(value, kind) and 1 <= len(value) <= most, f"{name} must have a length from 1 to {most}")
    return value


def render(text, blocks, links_names=False):
    """`text` is shown only when there are no blocks, but it always decides who is notified."""
    reader = BlockReader()
    rendering = reader.rendering
    if blocks:
        reader.blocks(blocks)
    else:
        rendering.lines.append(unescape(text))
    # Without `text`, Slack makes one from the blocks, and code does not shield a mention there.
    notification = text or "\n".join(reader.markdown)
    if BROADCAST.search(notification) or (links_names and BARE_BROADCAST.search(notification)):
        rendering.mentions_everyone = True
    return rendering


def as_stored(blocks):
    """Blocks as Slack reads them back: a markdown block has become rich text and has lost its block_id."""
    stored = []
    for index, block in enumerate(blocks):
        if block["type"] == "markdown":
            section = {"type": "rich_text_section", "elements": [{"type": "text", "text": block["text"]}]}
            stored.append({"type": "rich_text", "block_id": f"auto{index}", "elements": [section]})
        else:
            stored.append({"block_id": f"auto{index}"} | block)
    return stored


class BlockReader:
    def __init__(self):
        self.rendering = Rendering()
        self.markdown = []

    def blocks(self, blocks):
        block_ids = set()
        for index, block in enumerate(check_length(blocks, list, "blocks", MAX_BLOCKS)):
            kind = block.get("type") if isinstance(block, dict) else None
            check_object(block, BLOCK_PROPERTIES, f"block_id {BLOCK_PROPERTIES.get(kind, '')}")
            block_id = check_length(block.get("block_id", f"auto{index}"), str, "block_id", 255)
            require(block_id not in block_ids, f"block_id {block_id} already exists")
            block_ids.add(block_id)
            self.block(kind, block, block_id)
        if sum(map(len, self.markdown)) > MAX_MARKDOWN:
            raise error("msg_too_long")

    def block(self, kind, block, block_id):
        if kind == "markdown":
            self.markdown_block(block.get("text"))
        elif kind == "section":
            self.section(block, block_id)
        elif kind == "header":
            self.text(block.get("text"), 150, types=("plain_text",))
        elif kind == "context":
            for element in check_length(block.get("elements"), list, "a context's elements", 10):
                self.text(element, 3000)
        elif kind == "actions":
            self.buttons(check_length(block.get("elements"), list, "an actions block's elements", 25), block_id)
        elif kind == "rich_text":
            self.rich_text(block.get("elements"))

    def markdown_block(self, text):
        require(isinstance(text, str) and text, "a markdown block needs text")
        prose = without_code(text)
        # Slack does not say whether a bare @here works in this block, so a client must not count on it being inert.
        if BROADCAST.search(prose) or BARE_BROADCAST.search(prose):
            self.rendering.mentions_everyone = True
        self.markdown.append(text)
        self.rendering.lines.append(unescape_markdown(text))

    def section(self, block, block_id):
        if "text" in block or "fields" not in block:
            self.text(block.get("text"), 3000)
        if "fields" in block:
            for field in check_length(block["fields"], list, "fields", 10):
                self.text(field, 2000)
        if "accessory" in block:
            self.buttons([block["accessory"]], block_id)

    def text(self, text, most, types=("plain_text", "mrkdwn")):
        is_mrkdwn = isinstance(text, dict) and text.get("type") == "mrkdwn"
        check_object(text, types, "text verbatim" if is_mrkdwn else "text emoji")
        content = check_length(text.get("text"), str, "text", most)
        if is_mrkdwn and (BROADCAST.search(content) or (not text.get("verbatim") and BARE_BROADCAST.search(content))):
            self.rendering.mentions_everyone = True
        self.rendering.lines.append(unescape(content))

    def buttons(self, buttons, block_id):
        action_ids = set()
        for index, button in enumerate(buttons):
            check_object(button, ("button",), "text action_id value style url confirm accessibility_label")
            self.text(button.get("text"), 75, types=("plain_text",))
            action_id = check_length(button.get("action_id", f"auto{index}"), str, "action_id", 255)
            require(action_id not in action_ids, f"action_id {action_id} already exists")
            action_ids.add(action_id)
            require(button.get("style", "primary") in ("primary", "danger"), "style must be primary or danger")
            if "value" in button:
                check_length(button["value"], str, "value", 2000)
            self.rendering.buttons.append(button | {"action_id": action_id, "block_id": block_id})

    def rich_text(self, containers):
        require(isinstance(containers, list) and containers, "rich text needs elements")
        for container in containers:
            check_object(container, RICH_TEXT_CONTAINERS, "elements border language style indent offset")
            elements = container.get("elements")
            require(isinstance(elements, list), f"{container['type']} needs elements")
            if container["type"] == "rich_text_list":
                self.rich_text(elements)
            else:
                self.rendering.lines.append("".join(map(self.inline, elements)))

    def inline(self, element):
        fields = {"text": "text", "link": "url", "user": "user_id", "emoji": "name", "broadcast": "range"}
        check_object(element, fields, "text url user_id name range style unsafe unicode")
        value = element.get(fields[element["type"]])
        require(isinstance(value, str) and value, f"a {element['type']} element needs {fields[element['type']]}")
        if element["type"] == "broadcast":
            self.rendering.mentions_everyone = True
        return element.get("text", value)
