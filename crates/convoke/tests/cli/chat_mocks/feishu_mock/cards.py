"""Validates and renders the part of Feishu's card JSON 2.0 that a chat bot needs."""

import re

from feishu_mock.access import error
from markup import Rendering, unescape_markdown, without_code

MAX_ELEMENTS = 200
# The docs allow more, but the maker's own plugin found that a fourth table fails.
MAX_TABLES = 3
LAYOUT = "direction padding horizontal_spacing horizontal_align vertical_spacing vertical_align"
PROPERTIES = {
    "card": "schema config card_link header body",
    "config": "update_multi summary width_mode enable_forward enable_forward_interaction streaming_mode locales style",
    "header": "title subtitle template icon padding text_tag_list",
    "body": f"elements {LAYOUT}",
    "plain_text": "tag content text_size text_color text_align lines i18n_content",
    "lark_md": "tag content text_size text_align lines i18n_content",
}
ELEMENT_PROPERTIES = {
    "markdown": "content text_size text_align icon i18n_content",
    "div": "text icon width",
    "hr": "",
    "img": "img_key alt title scale_type size corner_radius transparent preview",
    "button": "text type size width icon disabled disabled_tips hover_tips confirm behaviors value name",
    "column_set": "columns flex_mode background_style horizontal_spacing horizontal_align action",
    "column": f"elements width weight background_style action {LAYOUT}",
    "collapsible_panel": f"elements header expanded border background_color {LAYOUT}",
}
BUTTON_TYPE = re.compile(r"default|text|laser|(primary|danger)(_text|_filled)?")
MENTION = re.compile(r"(?<!\\)<at\s+(?:id|ids|email|user_id)\s*=\s*[\"']?([^\s\"'>]+)", re.IGNORECASE)
IMAGE = re.compile(r"(?<!\\)!\[[^\]]*\]\(\s*([^)\s]*)")
TABLE_RULE = re.compile(r"^(?=.*\|)[ >]*\|? *:?-+:? *(\| *:?-+:? *)*\|? *$", re.MULTILINE)


def invalid(code, message):
    return error(230099, f"Failed to create card content, ext=ErrCode: {code}; ErrMsg: {message}; ")


def malformed(detail):
    return invalid(200621, f"parse card json err; ErrorValue: {detail}")


def check_properties(value, name, allowed):
    if not isinstance(value, dict):
        raise malformed(f"{name} must be an object")
    if unknown := set(value) - set(allowed.split()):
        raise malformed(f"unknown property {sorted(unknown)} in {name}")
    return value


def render(tenant, card):
    check_properties(card, "card", PROPERTIES["card"])
    if card.get("schema") != "2.0":
        raise malformed("this mock knows only schema 2.0")
    if check_properties(card.get("config", {}), "config", PROPERTIES["config"]).get("update_multi") is False:
        raise malformed("update_multi cannot be false in schema 2.0")
    reader = CardReader(tenant)
    if "header" in card:
        header = check_properties(card["header"], "header", PROPERTIES["header"])
        reader.text(header.get("title"))
        if "subtitle" in header:
            reader.text(header["subtitle"])
    reader.elements(check_properties(card.get("body"), "body", PROPERTIES["body"]).get("elements"))
    if reader.count > MAX_ELEMENTS:
        raise invalid(11310, "element exceeds the limit")
    if reader.tables > MAX_TABLES:
        raise invalid(11310, "card table number over limit; ErrorValue: table")
    return reader.rendering


class CardReader:
    def __init__(self, tenant):
        self.tenant = tenant
        self.rendering = Rendering()
        self.count = 0
        self.tables = 0

    def elements(self, elements, are_columns=False):
        if not isinstance(elements, list):
            raise malformed("elements and columns must be arrays")
        for element in elements:
            tag = element.get("tag") if isinstance(element, dict) else None
            if tag in ("action", "note"):
                raise invalid(200861, f"cards of schema V2 no longer support this capability; ErrorValue: {tag}")
            if tag not in ELEMENT_PROPERTIES or (tag == "column") != are_columns:
                raise malformed(f"unexpected tag {tag}")
            self.element(tag, check_properties(element, tag, f"tag element_id margin {ELEMENT_PROPERTIES[tag]}"))

    def element(self, tag, element):
        self.count += 1
        if tag == "markdown":
            self.markdown(element.get("content"))
        elif tag == "div":
            self.text(element.get("text"))
        elif tag == "img":
            self.image(element.get("img_key"))
        elif tag == "button":
            self.button(element)
        elif tag == "column_set":
            self.elements(element.get("columns"), are_columns=True)
        elif tag == "column":
            self.elements(element.get("elements", []))
        elif tag == "collapsible_panel":
            self.rendering.lines.append(element.get("header", {}).get("title", {}).get("content", ""))
            self.elements(element.get("elements"))

    def text(self, text, tags=("plain_text", "lark_md")):
        if not isinstance(text, dict) or text.get("tag") not in tags or not isinstance(text.get("content"), str):
            raise malformed(f"a text needs `content` and one of the tags {tags}")
        check_properties(text, text["tag"], PROPERTIES[text["tag"]])
        self.count += 1
        if text["tag"] == "lark_md":
            self.markdown(text["content"])
        else:
            self.rendering.lines.append(text["content"])

    def markdown(self, content):
        if not isinstance(content, str):
            raise malformed("markdown needs `content`")
        prose = without_code(content)
        for mentioned in MENTION.findall(prose):
            for user_id in mentioned.split(","):
                if user_id == "all":
                    self.rendering.mentions_everyone = True
                elif not self.tenant.user_with_id(user_id):
                    raise invalid(100290, f"There is an invalid user resource(at/person); ErrorValue: {user_id}")
        for key in IMAGE.findall(prose):
            self.image(key)
        self.tables += len(TABLE_RULE.findall(prose))
        self.rendering.lines.append(unescape_markdown(content))

    def image(self, key):
        if key not in self.tenant.uploads or not key.startswith("img_"):
            raise invalid(200570, f"card contains invalid image keys; ErrorValue: image key {key}")

    def button(self, button):
        self.text(button.get("text"), tags=("plain_text",))
        if len(button["text"]["content"]) > 100 or not BUTTON_TYPE.fullmatch(button.get("type", "default")):
            raise malformed("a button's label is too long or its type is unknown")
        for behavior in button.get("behaviors", []):
            is_callback = behavior.get("type") == "callback" and isinstance(behavior.get("value"), dict)
            is_link = behavior.get("type") == "open_url" and behavior.get("default_url")
            if not is_callback and not is_link:
                raise malformed("a behavior is a callback with an object as `value`, or open_url with `default_url`")
        self.rendering.buttons.append(button)
