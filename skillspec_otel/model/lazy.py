"""Re-exports and patterns that are made ready on first use, so that a command pays only for what it runs."""

import re
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module


def lazy_pattern[Text: (bytes, str)](pattern: Text) -> Callable[[], re.Pattern[Text]]:
    return cache(lambda: re.compile(pattern))


class LazyExports:
    """Gives a package its `__getattr__` and `__dir__`, from the names that each of its modules holds."""

    def __init__(self, package: str, names_by_module: dict[str, list[str]]) -> None:
        self._package = package
        self._modules = {name: module for module, names in names_by_module.items() for name in names}

    def load(self, name: str) -> object:
        if name not in self._modules:
            raise AttributeError(f"module {self._package!r} has no attribute {name!r}")
        module = import_module(f"{self._package}.{self._modules[name]}")
        value = module if self._modules[name] == name else getattr(module, name)
        setattr(sys.modules[self._package], name, value)
        return value

    def names(self) -> list[str]:
        special = [name for name in vars(sys.modules[self._package]) if name.startswith("__")]
        return sorted({*self._modules, *special})
