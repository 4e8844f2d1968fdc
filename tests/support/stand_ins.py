"""Stand-ins: for faults that real servers do not make on demand, and for Tempo, which cannot be run in these tests."""

import gzip
import json
import threading
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, TracesData


class StandIn:
    """An HTTP server that answers with `respond(request)`: a status, a body and, optionally, headers."""

    def __init__(self, respond=None, port=0, tls=None):
        self.requests = []
        self.respond = respond or self.respond
        outer = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            wbufsize = -1
            disable_nagle_algorithm = True

            def handle_request(self):
                url = urlsplit(self.path)
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                body = gzip.decompress(body) if self.headers.get("content-encoding") == "gzip" else body
                request = SimpleNamespace(
                    target=self.path, path=url.path, query=dict(parse_qsl(url.query)), headers=self.headers, body=body
                )
                outer.requests.append(request)
                status, answer, *headers = outer.respond(request)
                answer = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
                self.send_response(status)
                for name, value in {"content-length": len(answer), **(headers[0] if headers else {})}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(answer)

            do_GET = do_POST = handle_request  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = self.endpoint = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def respond(self, request):
        return 200, b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def relay(url):
    try:
        with urllib.request.urlopen(url) as response:
            return 200, response.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read()


class Tempo(StandIn):
    """Behaves as the documentation and source of Tempo 3.0 say: see docs/backends.md.

    `arrival_s` gives the time at which a span counts as having arrived, from its own. So a test need not wait.
    """

    def __init__(self, *, has_v2=True, tenant=None, most_hits=262_144, most_spans=None, most_hours=168, arrival_s=None):
        self.traces = {}
        self.arrival_s = arrival_s or (lambda own_s: time.time())
        self._times_s = {}
        self._has_v2, self._tenant, self._most_hits, self._most_spans = has_v2, tenant, most_hits, most_spans
        self._most_hours = most_hours
        super().__init__()

    def respond(self, request):
        if self._tenant and request.headers.get("x-scope-orgid") != self._tenant:
            return 401, b"no org id"
        if request.path == "/v1/traces":
            return self._ingest(request.body)
        if request.path == "/api/search":
            return self._search(request.query)
        api, _, trace_id = request.path.rpartition("/")
        groups = [MessageToDict(group) for group in self.traces.get(trace_id.zfill(32), {}).values()]  # base64 ids
        if api == "/api/v2/traces" and self._has_v2:
            return 200, {"metrics": {}, **self._as_v2(groups, is_pruned=request.query.get("span_pruning") != "false")}
        return (200, {"batches": groups}) if api == "/api/traces" and groups else (404, b"not found")

    def _as_v2(self, groups, is_pruned):
        most, why = (2, "spans were pruned") if is_pruned else (self._most_spans, "Trace exceeds maximum size")
        cut = {"status": "PARTIAL", "message": why} if most and len(groups) > most else {}
        return {"trace": {"resourceSpans": groups[:most]} if groups else {}, **cut}

    def _ingest(self, body):
        for group in TracesData.FromString(body).resource_spans:
            for span in (span for scope in group.scope_spans for span in scope.spans):
                for pair in [*span.attributes, *(pair for event in span.events for pair in event.attributes)]:
                    if pair.value.HasField("string_value"):
                        pair.value.string_value = pair.value.string_value.encode()[:2048].decode(errors="replace")
                span.events.sort(key=lambda event: (event.time_unix_nano, event.name))
                span.attributes.sort(key=lambda pair: pair.key, reverse=True)
                stored = ResourceSpans(resource=group.resource, scope_spans=[{"spans": [span]}])
                self.traces.setdefault(span.trace_id.hex(), {}).setdefault(span.span_id, stored)  # the first wins
                own_s = span.start_time_unix_nano / 1e9
                self._times_s.setdefault(span.trace_id.hex(), []).append((own_s, self.arrival_s(own_s)))
        return 200, b""

    def _search(self, query):
        start, end, limit = (int(query[name]) for name in ("start", "end", "limit"))
        if limit > self._most_hits:
            return 400, f"limit {limit} exceeds max limit {self._most_hits}".encode()
        if end - start > self._most_hours * 3600:
            said = f"range specified by start and end exceeds {self._most_hours}h0m0s. received start={start} end={end}"
            return 400, said.encode()
        now = time.time()
        end, recent = min(end, now - 30), now - 15 * 60

        def is_found(own_s, arrival_s):
            block_time = max(arrival_s - 120, min(own_s, arrival_s + 120))
            return start <= own_s <= end and (own_s >= recent or start <= block_time <= min(end, recent))

        hits = [
            {"traceID": name.lstrip("0"), "rootServiceName": "a", "startTimeUnixNano": str(int(min(times)[0] * 1e9))}
            for name, times in self._times_s.items()
            if any(is_found(*pair) for pair in times)
        ]
        return 200, {"traces": hits[:limit], "metrics": {}}


def on_time(own_s):
    return own_s
