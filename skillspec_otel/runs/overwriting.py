"""No output option overwrites an input. A slip of the hand must not cost a run its evidence."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import DECISION
from skillspec_otel.runs import names
from skillspec_otel.runs.files import list_folder
from skillspec_otel.runs.find import run_in
from skillspec_otel.runs.rsi_files import is_rsi_file
from skillspec_otel.system.files import read_start

SPEC_SUFFIXES = (".spec.yml", ".spec.yaml")
_SPEC_SCHEMA = re.compile(rb"""^(?:\xef\xbb\xbf)?schema:\s*["']?skillspec/""", re.MULTILINE)
_SQLITE_START = b"SQLite format 3\0"
_BYTES_LOOKED_AT = 2**16


def check_is_no_runs_file(path: str, option: str) -> None:
    """Refuse a spec, an RSI file, a sender's state, and any place in a run where its own files are or would be."""
    if path == "-":
        return
    real = os.path.realpath(path)
    folder, name = os.path.split(real)
    is_event = os.path.basename(folder) in (names.FILES[DECISION], names.PARTIAL_FILES[DECISION])
    with suppress(OSError):
        run_folder = os.path.dirname(folder) if is_event else folder
        if (is_event or names.is_runs_own(name)) and run_in(run_folder, list_folder(run_folder)):
            raise refusal(path, option, "a run's own files")
        if not os.path.isfile(real):
            return
        start = read_start(real, _BYTES_LOOKED_AT)
        if name.endswith(SPEC_SUFFIXES) or _SPEC_SCHEMA.search(start):
            raise refusal(path, option, "a spec")
        if is_rsi_file(real, was_named=False):
            raise refusal(path, option, "an RSI trace")
        if start.startswith(_SQLITE_START) and option != "--state":
            raise refusal(path, option, "a database, such as the state of --new")


def check_is_none_of(path: str, option: str, inputs: Iterable[str]) -> None:
    if os.path.isfile(path) and any(os.path.isfile(each) and os.path.samefile(path, each) for each in inputs):
        raise refusal(path, option, "a file that this command reads")


def refusal(path: str, option: str, what: str) -> InputError:
    return InputError(path, f"writing here would destroy {what}", f"Choose another place for {option}")
