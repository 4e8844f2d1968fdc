"""A backend that drips, or is for ever busy, holds no command past its deadline."""

import socketserver
import threading
import time
from contextlib import suppress

import pytest

from tests.support.command import cli
from tests.support.runs import make_run
from tests.support.stand_ins import StandIn

STARTS = {
    "headers": b"HTTP/1.1 200 OK\r\nx-slow: ",
    "body": b"HTTP/1.1 200 OK\r\ncontent-length: 99999999\r\n\r\n{",
}


@pytest.fixture(params=STARTS)
def dripping(request):
    """The URL of a server that never stops answering."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.request.recv(2**20)
                self.request.sendall(STARTS[request.param])
                while self.request.send(b" "):
                    time.sleep(0.1)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def test_a_send_and_a_pull_end_by_the_deadline(tmp_path, dripping):
    for arguments in (
        ["export", make_run(tmp_path), "--endpoint", dripping],
        ["import", "--from", dripping, "--since=1h", "--out", tmp_path / "out"],
    ):
        assert "--deadline" in cli(*arguments, "--deadline=1s", code=4).stderr


def test_a_drip_meets_the_timeout_of_one_request(tmp_path, dripping, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "500")
    assert cli("export", make_run(tmp_path), "--endpoint", dripping, "--json", code=4).statuses == ["failed"]


def test_a_backend_that_always_asks_for_patience(tmp_path, running):
    busy = running(StandIn(lambda _: (429, b"", {"retry-after": "100"})))
    cli("export", make_run(tmp_path), "--endpoint", busy.endpoint, "--deadline=1s", code=4)
    assert len(busy.requests) == 1
