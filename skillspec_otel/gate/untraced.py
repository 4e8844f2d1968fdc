"""A copy of a spec that the evaluator will use without writing a trace, which is nearly half of its work."""

import shutil
from pathlib import Path

import yaml

from skillspec_otel.model.errors import InputError, TimedOutError
from skillspec_otel.runs.skillspec import decision_of
from skillspec_otel.runs.spec import read_skill_spec
from skillspec_otel.system.scratch import Scratch


def untraced_copy(spec: str, scratch: Scratch) -> str | None:
    """None if no copy can be made that decides as the spec does, as when it names a file by an absolute path."""
    original, top = Path(spec).absolute(), Path(scratch.new_path())
    copy = top.joinpath(*original.parts[1:])  # as deep as the original, since it may name files above itself
    try:
        copy.parent.mkdir(parents=True)
        copy.write_bytes(_without_required_trace(original.read_bytes().decode("utf-8-sig")).encode())
        for name in read_skill_spec(spec).files:
            if (target := (copy.parent / name).resolve()).is_relative_to(top.resolve()) and not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                if (original.parent / name).is_file():
                    shutil.copyfile(original.parent / name, target)
        return str(copy) if decision_of(str(copy), "", is_traced=False) == decision_of(spec, "") else None
    except TimedOutError:
        raise
    except OSError, InputError, UnicodeError, yaml.YAMLError:
        return None


def _without_required_trace(text: str) -> str:
    """Only that one word changes, since writing YAML out again could change what it means."""
    node = yaml.compose(text, yaml.BaseLoader)
    for name in "trace", "required":
        members = node.value if isinstance(node, yaml.MappingNode) else ()
        node = next((value for key, value in members if key.value == name), None)
    return text if node is None else f"{text[: node.start_mark.index]}false{text[node.end_mark.index :]}"
