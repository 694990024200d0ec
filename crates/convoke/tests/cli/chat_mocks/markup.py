"""What a reader sees of a message: its text, its buttons, and whether it mentions everyone."""

import html
import re
from dataclasses import dataclass, field

FENCE = r"^ {0,3}(?P<fence>(?P<mark>[`~])(?P=mark){2,})[^`\n]*$[\s\S]*?(?:^ {0,3}(?P=fence)(?P=mark)* *$|\Z)"
SPAN = r"(?<![`\\])(?P<ticks>`+)(?!`)(?:(?!\n\s*\n)[\s\S])+?(?<!`)(?P=ticks)(?!`)"
CODE = re.compile(f"{FENCE}|{SPAN}", re.MULTILINE)
ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])|&#?\w+;")


@dataclass
class Rendering:
    lines: list = field(default_factory=list)
    buttons: list = field(default_factory=list)
    mentions_everyone: bool = False

    def text(self):
        # A zero-width space, which is one way to break up a mention, is not visible.
        return "\n".join(self.lines).replace("\u200b", "")


def without_code(markdown):
    """The parts of Markdown in which tags, tables and images take effect."""
    return CODE.sub(" ", markdown)


def unescape_markdown(markdown):
    """Decodes entities and backslash escapes, except in code, where they are shown as written."""

    def decode(prose):
        return ESCAPE.sub(lambda found: found[1] or html.unescape(found[0]), prose)

    shown = ""
    position = 0
    for code in CODE.finditer(markdown):
        shown += decode(markdown[position : code.start()]) + code[0]
        position = code.end()
    return shown + decode(markdown[position:])
