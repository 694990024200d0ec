"""Gives Ollama the prompt of convoke-local's `speed` example: python3 benchmarks/ollama-speed.py URL MODEL."""

import json
import os
import sys
import urllib.request
from typing import Any


def chat(text: str, tokens: int) -> Any:
    """Ollama times the prompt and the output itself."""
    url, model = sys.argv[1:]
    options = {"temperature": 0, "num_predict": tokens, "num_thread": os.cpu_count()}
    body = {"model": model, "messages": [{"role": "user", "content": text}], "stream": False, "options": options}
    with urllib.request.urlopen(f"{url}/api/chat", json.dumps(body).encode()) as response:
        return json.load(response)


chat("Hello", 1)
notes = "".join(f"On day {day} the team shipped {day * 7 % 90} parcels. " for day in range(1, 61))
reply = chat(f"{notes}\nWrite a long story about this team.", 100)
for name, key in [("prompt", "prompt_eval"), ("output", "eval")]:
    count = reply[f"{key}_count"]
    print(f"{count / reply[f'{key}_duration'] * 1e9:.1f} {name} tokens a second, over {count}")
