"""How a mock turns a request down and records it."""

import json
import math
import time
from collections import defaultdict

from aiohttp import web


class Refusal(Exception):
    """The platform's error response. One without a reason is a fault that the test asked for."""

    def __init__(self, reason, response):
        super().__init__(reason)
        self.reason = reason
        self.response = response


def recording(refusals):
    """A middleware that adds a line to `refusals` for every request that fails."""

    @web.middleware
    async def record(request, handler):
        if request.path.startswith("/control/"):
            try:
                return await handler(request)
            except (LookupError, TypeError, ValueError) as error:
                return web.json_response({"error": repr(error)}, status=400)
        try:
            return await handler(request)
        except Refusal as refusal:
            if refusal.reason:
                refusals.append(f"{request.method} {request.path}: {refusal.reason}")
            return refusal.response
        except ConnectionError:
            # The client was killed halfway through its request, which tests do on purpose.
            return web.Response(status=400)
        except Exception as error:
            refusals.append(f"{request.method} {request.path}: {error!r}")
            raise

    return record


def parse_json(text, expected=dict):
    """The value in `text`, or None unless it is JSON of the expected type."""
    try:
        value = json.loads(text)
    except (TypeError, ValueError):
        return None
    return value if isinstance(value, expected) else None


class RateLimit:
    """Allows `count` requests for each key in any period of `seconds`."""

    def __init__(self, count, seconds):
        self.count = count
        self.seconds = seconds
        self.times = defaultdict(list)

    def retry_after(self, key=None):
        """Counts a request and returns 0, or returns the whole seconds until one is allowed."""
        now = time.monotonic()
        times = self.times[key] = [at for at in self.times[key] if at > now - self.seconds]
        if len(times) >= self.count:
            return math.ceil(times[0] + self.seconds - now)
        times.append(now)
        return 0
