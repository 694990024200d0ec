"""Counts the tokens of recorded calls, and how many of them a prefix cache would serve."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from trial import CACHE

from tokens.chat import message_text
from tokens.model import Call

TOKENIZER_VERSION = "4.1.2"
TOKENIZER = CACHE / f"gpt-tokenizer-{TOKENIZER_VERSION}"
# OpenAI's rule: a prefix is served from 1,024 tokens up, in steps of 128.
CACHE_MINIMUM, CACHE_STEP = 1024, 128


@dataclass(frozen=True)
class Usage:
    call: Call
    input: int
    cached: int
    output: int


def install_tokenizer() -> None:
    if not (TOKENIZER / "node_modules/gpt-tokenizer").exists():
        package = f"gpt-tokenizer@{TOKENIZER_VERSION}"
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", TOKENIZER, package], check=True)


def encode(texts: list[str]) -> list[list[int]]:
    command = ["node", str(Path(__file__).with_name("encode.mjs")), str(TOKENIZER)]
    return list(json.loads(subprocess.check_output(command, input=json.dumps(texts), text=True)))


def common_prefix(one: list[int], other: list[int]) -> int:
    differences = (at for at, (mine, theirs) in enumerate(zip(one, other, strict=False)) if mine != theirs)
    return next(differences, min(len(one), len(other)))


def cached(prompt: list[int], finished: list[list[int]]) -> int:
    longest = max((common_prefix(prompt, earlier) for earlier in finished), default=0)
    return longest - longest % CACHE_STEP if longest >= CACHE_MINIMUM else 0


def count(calls: list[Call]) -> list[Usage]:
    """The cache starts empty. A request is served only from earlier waves."""
    calls = sorted(calls, key=lambda call: (call.wave, call.label))
    tokens = encode([call.request.text for call in calls] + [message_text(call.reply) for call in calls])
    prompts, replies = tokens[: len(calls)], tokens[len(calls) :]
    usages = []
    for call, prompt, reply in zip(calls, prompts, replies, strict=True):
        finished = [earlier for other, earlier in zip(calls, prompts, strict=True) if other.wave < call.wave]
        usages.append(Usage(call, len(prompt), cached(prompt, finished), len(reply)))
    return usages
