"""Re-exports that load on first use, so that a command pays only for what it runs."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module


def lazy_exports(package: str, modules: dict[str, list[str]]) -> Callable[[str], object]:
    """A `__getattr__` for `package`, given the names that each of its modules holds."""

    def load(name: str) -> object:
        for module, names in modules.items():
            if name in names:
                setattr(sys.modules[package], name, value := getattr(import_module(f"{package}.{module}"), name))
                return value
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return load
