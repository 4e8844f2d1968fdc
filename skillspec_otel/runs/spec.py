"""The little that we need to know of a `skill.spec.yml`."""

import os
from functools import lru_cache
from typing import Any

import msgspec
import yaml

from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.runs.skillspec import decide


class TraceSettings(msgspec.Struct, frozen=True):
    required: bool = False
    record: tuple[str, ...] = ()
    """The kinds of event to write; empty for all."""


class SkillSpec(msgspec.Struct, frozen=True):
    id: str
    schema: str
    trace: TraceSettings | None = None
    imports: dict[str, dict[str, Any]] = {}
    resources: dict[str, dict[str, Any]] = {}
    dependencies: dict[str, dict[str, Any]] = {}
    code: dict[str, dict[str, Any]] = {}
    rules: list[dict[str, Any]] = []
    routes: list[dict[str, Any]] = []
    entry: dict[str, Any] | None = None

    @property
    def files(self) -> list[str]:
        """What it names beside itself. `skillspec` loads no spec without them."""
        parts = (*self.imports.values(), *self.resources.values(), *self.dependencies.values())
        sources = (block.get("source") for block in self.code.values())
        named = [part.get("path") for part in parts] + [each.get("file") for each in sources if isinstance(each, dict)]
        return list(dict.fromkeys(name.strip() for name in named if isinstance(name, str) and name.strip()))


def read_skill_spec(path: str) -> SkillSpec:
    with file_errors(path, "read"):
        status = os.stat(path)
        return _read_version(os.path.abspath(path), status.st_mtime_ns, status.st_size)


@lru_cache(maxsize=64)
def _read_version(path: str, *_version: int) -> SkillSpec:
    try:
        with open(path, "rb") as file:
            # Every scalar as text, since YAML 1.1 would make a boolean of an id such as `no`.
            fields = yaml.load(file, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        return msgspec.convert(fields, SkillSpec, strict=False)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        problem = f"it is not a SkillSpec spec: {' '.join(str(error).split())}"
        raise InputError(path, problem, "Check it with `skillspec validate`") from None


def fingerprint_of(path: str) -> str | None:
    """Only `skillspec` can compute it, and only a run shows it. None if the spec records nothing of an empty task."""
    _, events = decide(path, "")
    return events[0].get("spec_fingerprint") if events else None
