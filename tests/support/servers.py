"""Real servers, started on loopback."""

import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, suppress
from itertools import count

import pytest
import yaml

from tests.support.peers import ROOT, peer, python_with

# Below the system's own range, and apart for each test process, so that no port is taken between choosing and binding.
_ports = count(10_000 + os.getpid() % 100 * 200)


def free_port():
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_ports)))
            return port


def eventually(check, seconds=30):
    """Poll until `check` gives something true. The limit is generous, and no test of speed."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def get(url):
    with urllib.request.urlopen(url, timeout=120) as response:
        return response.read()


class Server:
    def __init__(self, command, folder, ports, env=None):
        self._command, self._ports, self._env = command, ports, os.environ | (env or {})
        self.folder, self.log = folder, folder / "server.log"
        folder.mkdir(parents=True, exist_ok=True)
        self.start()

    def start(self):
        with open(self.log, "ab") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=self._env, cwd=self.folder, process_group=0
            )
        eventually(self._is_listening, 120)

    def _is_listening(self):
        assert self.process.poll() is None, self.log.read_text()
        with suppress(OSError):
            for port in self._ports:
                socket.create_connection(("127.0.0.1", port), 1).close()
            return True

    def stop(self, kill=False):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL if kill else signal.SIGTERM)  # MLflow serves from a child
        self.process.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(kill=True)


class Jaeger(Server):
    def __init__(self, folder, storage="badger", most_traces=100_000):
        http, grpc, query, query_grpc = ports = [free_port() for _ in range(4)]
        self.endpoint, self.grpc, self.url = (
            f"http://127.0.0.1:{http}",
            f"127.0.0.1:{grpc}",
            f"http://127.0.0.1:{query}",
        )
        stores = {
            "badger": {"ephemeral": False, "directories": {"keys": str(folder), "values": str(folder)}},
            "memory": {"max_traces": most_traces},
        }
        config = {
            "receivers": {"otlp": {"protocols": {"http": _at(http), "grpc": _at(grpc)}}},
            "exporters": {"jaeger_storage_exporter": {"trace_storage": "store"}},
            "extensions": {
                "jaeger_storage": {"backends": {"store": {storage: stores[storage]}}},
                "jaeger_query": {"storage": {"traces": "store"}, "http": _at(query), "grpc": _at(query_grpc)},
            },
            "service": {
                "extensions": ["jaeger_storage", "jaeger_query"],
                "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
                "telemetry": {"metrics": {"level": "none"}, "logs": {"level": "warn"}},
            },
        }
        command = [peer("jaeger"), "--config", f"yaml:{yaml.safe_dump(config)}"]
        super().__init__(command, folder, ports, {"OTEL_TRACES_SAMPLER": "always_off"})


class Collector(Server):
    """Runs a file of collector-config/, or a pipeline of the given processors and exporters."""

    def __init__(self, folder, shipped=None, env=None, *, exporters=None, processors=None, receiver=None, flags=()):
        http, grpc = ports = [free_port(), free_port()]
        self.endpoint, self.grpc = f"http://127.0.0.1:{http}", f"127.0.0.1:{grpc}"
        if shipped:
            config = str(ROOT / "collector-config" / shipped)
        else:
            pipeline = {"receivers": ["otlp"], "processors": list(processors or ()), "exporters": list(exporters)}
            protocols = {
                "http": _at(http) | (receiver or {}).get("http", {}),
                "grpc": _at(grpc) | (receiver or {}).get("grpc", {}),
            }
            parts = {
                "receivers": {"otlp": {"protocols": protocols}},
                "processors": processors or {},
                "exporters": exporters,
            }
            config = "yaml:" + yaml.safe_dump(parts | {"service": {"pipelines": {"traces": pipeline}}})
        command = [peer("otelcol"), "--config", config, "--set=service.telemetry.metrics.level=none", *flags]
        super().__init__(
            command, folder, ports, {"OTLP_HTTP": f"127.0.0.1:{http}", "OTLP_GRPC": self.grpc, **(env or {})}
        )


class Zipkin(Server):
    def __init__(self, folder):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        listen = [f"--armeria.ports[0].{setting}" for setting in ("ip=127.0.0.1", f"port={port}", "protocols[0]=http")]
        super().__init__([peer("java"), "-XX:TieredStopAtLevel=1", "-jar", peer("zipkin.jar"), *listen], folder, [port])


class Phoenix(Server):
    def __init__(self, folder, env=None):
        http, grpc = free_port(), free_port()
        self.url = self.endpoint = f"http://127.0.0.1:{http}"
        self.grpc = f"127.0.0.1:{grpc}"
        settings = {
            "WORKING_DIR": str(folder),
            "HOST": "127.0.0.1",
            "PORT": str(http),
            "GRPC_PORT": str(grpc),
            "TELEMETRY_ENABLED": "false",
            "ALLOW_EXTERNAL_RESOURCES": "false",
            "DISABLE_AGENT_ASSISTANT": "true",
            "ALLOWED_SANDBOX_PROVIDERS": "NONE",
            "ENABLE_MCP_SERVER": "false",
        }
        env = {f"PHOENIX_{name}": value for name, value in settings.items()} | {"PYTHONWARNINGS": ""} | (env or {})
        super().__init__([python_with("phoenix").with_name("phoenix"), "serve"], folder, [http], env)


class MLflow(Server):
    def __init__(self, folder, flags=(), env=None):
        port = free_port()
        self.url = self.endpoint = f"http://127.0.0.1:{port}"
        command = [python_with("mlflow").with_name("mlflow"), "server", "--host=127.0.0.1", f"--port={port}"]
        offline = {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "DO_NOT_TRACK": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "PYTHONWARNINGS": "",
        }
        command += ["--workers=1", "--backend-store-uri=sqlite:///mlflow.db", *flags]
        super().__init__(command, folder, [port], offline | (env or {}))


def _at(port):
    return {"endpoint": f"127.0.0.1:{port}"}


def forwarding_to(jaeger):
    return {"otlp_http": {"endpoint": jaeger.endpoint}}


def transform(*statements):
    return {"transform": {"trace_statements": list(statements)}}


@pytest.fixture
def running():
    """Call it with a server to have that stopped when the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture(scope="module")
def jaeger(tmp_path_factory):
    """On Badger, which is as lossy as production stores."""
    with Jaeger(tmp_path_factory.mktemp("jaeger")) as server:
        yield server


@pytest.fixture(scope="session")
def zipkin(tmp_path_factory):
    """With the shipped Collector config in front, at `endpoint`."""
    with Zipkin(tmp_path_factory.mktemp("zipkin")) as server:
        env = {"ZIPKIN_SPANS": f"{server.url}/api/v2/spans"}
        with Collector(tmp_path_factory.mktemp("to-zipkin"), "zipkin.yaml", env) as collector:
            server.endpoint = collector.endpoint
            yield server
