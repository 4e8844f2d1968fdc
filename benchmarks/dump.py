"""A large dump of other services' spans, with ours among them."""

import json
import random

from tests.support.dialects import dumps


def write_dump(ours, lines_path, document_path, size=10**9):
    """About `size` bytes, of which our spans, dealt out evenly among the others, are the hundredth part."""
    rng = random.Random(1)

    def other():
        attributes = {
            "http.route": f"/api/items/{rng.randrange(99)}",
            "http.request.method": "GET",
            "server.address": "items",
        }
        attributes |= {"url.full": f"https://items/api/{rng.getrandbits(64):x}", "user_agent.original": "client/1.0"}
        return dumps({
            "traceId": rng.randbytes(16).hex(), "spanId": rng.randbytes(8).hex(), "name": "GET /api/items", "kind": 2,
            "startTimeUnixNano": str(rng.getrandbits(60)), "endTimeUnixNano": str(rng.getrandbits(60)), "status": {},
            "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
        })  # fmt: skip

    pool = [other() for _ in range(5000)]
    own = [
        dumps(s)
        for line in ours.read_bytes().splitlines()
        for s in json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    ]
    count = size // (len(pool[0]) * 512)
    with open(lines_path, "wb") as lines, open(document_path, "wb") as document:
        document.write(b'{"resourceSpans":[')
        for number in range(count):
            group = b'{"resource":{},"scopeSpans":[{"spans":[%b]}]}' % b",".join(
                rng.choices(pool, k=512) + own[number::count]
            )
            lines.write(b'{"resourceSpans":[%b]}\n' % group)
            document.write(b"," * bool(number) + group)
        document.write(b"]}")
