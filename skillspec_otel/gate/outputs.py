"""Checks, before any work is done, that no report would take the place of something that `align` reads."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from skillspec_otel.formats.recognising import is_file_of_spans
from skillspec_otel.gate.specs import spec_files_at
from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.runs.overwriting import check_is_no_runs_file, check_is_none_of, refusal
from skillspec_otel.runs.spec import read_skill_spec


def check_outputs(files_by_option: Mapping[str, str], paths: Iterable[str], spec_paths: Iterable[str]) -> None:
    """Raises InputError."""
    options_by_file: dict[str, str] = {}
    for option, path in files_by_option.items():
        if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
            continue
        if (other := options_by_file.setdefault(os.path.realpath(path), option)) != option:
            raise InputError(path, f"both {other} and {option} would write here", "Give each a file of its own")
        check_is_no_runs_file(path, option)
        if os.path.isfile(path) and option != "--to":  # that one only appends
            check_is_none_of(path, option, [*paths, *_files_of_specs(spec_paths)])
            with file_errors(path, "read"):
                if is_file_of_spans(path):
                    raise refusal(path, option, "a file of spans")


def _files_of_specs(spec_paths: Iterable[str]) -> Iterator[str]:
    for spec in (file for path in spec_paths for file in spec_files_at(path)):
        yield spec
        with suppress(InputError):
            yield from (os.path.join(os.path.dirname(spec), name) for name in read_skill_spec(spec).files)
