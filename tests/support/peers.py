"""Where the real programs and the shared sample files are."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
PEERS = Path(os.environ.get("SKILLSPEC_OTEL_PEERS", _CACHE / "skillspec-otel" / "peers")) / "bin"


def peer(name):
    """The path of a real program. Without it the test is skipped, or in CI failed."""
    found = str(PEERS / name) if (PEERS / name).exists() else shutil.which(name)
    if not found:
        (pytest.fail if os.environ.get("REQUIRE_PEERS") else pytest.skip)(f"{name} is missing: run `make peers`")
    return found


def python_with(environment):
    """The Python of one of the environments that hold frameworks, hosts and stores."""
    peer(f"../{environment}/requirements.txt")
    return PEERS.parent / environment / "bin/python"


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"../shared/{path} is absent")
    return SHARED / path
