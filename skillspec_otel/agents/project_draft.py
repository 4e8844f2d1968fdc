"""What `init` writes of a project's own: its file of settings, with a draft of `[forbids]`, and a starter boundary."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import tomlkit
import yaml

from skillspec_otel.agents.classes import SEARCH_TOOLS
from skillspec_otel.gate.cross_check import THROUGH_THE_ALIGNER
from skillspec_otel.model.errors import InputError
from skillspec_otel.project import read_text, walk_project
from skillspec_otel.runs.overwriting import SPEC_SUFFIXES

BOUNDARY_FILE = "boundary.yaml"
STARTER_BOUNDARY = """\
# Which parts of the harness `skillspec-otel rsi propose` may suggest changing (in), and which not (out).
id: coding-agent/v1
components:
  - {kind: skill.load, scope: in}
  - {kind: tool.call, scope: out}
  - {kind: model.invoke, scope: out}
"""

_HEADING = "# Defaults for skillspec-otel, under the names of its options.\n"
_ABOUT_FORBIDS = "What breaks each forbid of your specs. No call is checked against one that is left empty."
# Only names that leave no doubt. `curl_as_browser_substitute` does not forbid every use of curl.
_PLAIN_NAMES = {
    r"(?:native_)?web_search(?:_tool)?": {"tools": list(SEARCH_TOOLS)},
    r"(?:native_)?web_(?:open|fetch)(?:_tool)?": {"tools": ["WebFetch", "webrun.open", "web_search.open"]},
    r"raw_playwright": {"tools": ["mcp__playwright__*"], "programs": ["playwright"]},
    **{rf"(?:raw_|direct_)?{program}": {"programs": [program]} for program in ("curl", "wget", "ssh", "sudo")},
}


def drafted_settings(text: str, folder: str) -> str:
    """`text` is the project's file as it is. Nothing that it says is changed, and new forbids are added."""
    document = tomlkit.parse(text or _HEADING)
    specs = list(_specs_in(folder))
    if specs and "spec" not in document:
        document["spec"] = sorted({_shared_folder(spec, folder) for spec in specs})
    if "boundary" not in document and not text:
        document["boundary"] = BOUNDARY_FILE
    named = {forbid for spec in specs for forbid in _forbids_of(spec)}
    if new := sorted(named - THROUGH_THE_ALIGNER.keys() - set(document.get("forbids", ()))):
        if "forbids" not in document:
            document["forbids"] = tomlkit.table().add(tomlkit.comment(_ABOUT_FORBIDS))
        for forbid in sorted(new, key=lambda forbid: not _breakers_of(forbid)):
            breakers = tomlkit.inline_table()
            breakers.update(_breakers_of(forbid) or {"tools": [], "programs": []})
            document.item("forbids").value[forbid] = breakers
    return tomlkit.dumps(document)


def _breakers_of(forbid: str) -> dict[str, list[str]]:
    return next((breakers for name, breakers in _PLAIN_NAMES.items() if re.fullmatch(name, forbid)), {})


def _specs_in(top: str) -> Iterator[str]:
    for folder, _, files in walk_project(top):
        yield from (os.path.join(folder, name) for name in files if name.endswith(SPEC_SUFFIXES))


def _shared_folder(spec: str, top: str) -> str:
    """A folder of skills if it lies in one, so that a skill that is added later is found too."""
    parts = Path(os.path.relpath(spec, top)).parts
    depth = next((depth for depth, part in enumerate(parts, 1) if part in ("skills", "specs")), len(parts))
    return "/".join(parts[:depth])


def _forbids_of(spec: str) -> Iterator[str]:
    waiting: list[object] = []
    with suppress(InputError, yaml.YAMLError, RecursionError):  # `align` says what is wrong with it
        waiting.append(yaml.load(read_text(spec), yaml.BaseLoader))
    visited = set()  # an alias can name one part many times
    while waiting:
        if id(part := waiting.pop()) in visited or not isinstance(part, dict | list):
            continue
        visited.add(id(part))
        waiting += part.values() if isinstance(part, dict) else part
        if isinstance(part, dict) and isinstance(part.get("forbid"), list):
            yield from (forbid for forbid in part["forbid"] if isinstance(forbid, str))
