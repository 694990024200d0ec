"""Holds a conversation through the official OpenAI SDK, and prints what it saw as JSON.

The arguments are `stream` or `whole`, and then the user's messages. The SDK reads OPENAI_BASE_URL
and OPENAI_API_KEY.
"""

import json
import sys

import openai

mode, *turns = sys.argv[1:]
client = openai.OpenAI()
models = [model.id for model in client.models.list()]


def complete(messages):
    if mode == "whole":
        return client.chat.completions.create(model=models[0], messages=messages)
    options = {"include_usage": True}
    with client.chat.completions.stream(model=models[0], messages=messages, stream_options=options) as stream:
        return stream.get_final_completion()


messages, replies, tokens = [], [], []
for turn in turns:
    messages.append({"role": "user", "content": turn})
    completion = complete(messages)
    messages.append(completion.choices[0].message)
    replies.append(completion.choices[0].message.content)
    tokens.append(completion.usage.total_tokens)

code = None
try:
    complete([{"role": "user", "content": "fail"}])
except openai.APIError as error:
    code = error.code
print(json.dumps({"models": models, "replies": replies, "tokens": tokens, "code": code}))
