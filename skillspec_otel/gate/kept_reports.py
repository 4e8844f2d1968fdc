"""`align --reports`."""

import os
from collections import Counter
from pathlib import Path

from skillspec_otel.gate.aligner import Alignment
from skillspec_otel.model.errors import file_errors
from skillspec_otel.runs import names
from skillspec_otel.runs.overwriting import check_is_no_runs_file
from skillspec_otel.system.names import as_file_name


class KeptReports:
    """`--reports`: a folder for each run, with the aligner's own files."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._uses: Counter[str] = Counter()

    def add(self, run_id: str, alignment: Alignment) -> None:
        name = as_file_name(run_id)
        self._uses[name.casefold()] += 1  # many file systems take `Run` and `run` for one name
        number = self._uses[name.casefold()]
        folder = Path(self._folder, name if number == 1 else f"{name}~{number}")
        check_is_no_runs_file(os.path.join(folder, names.ALIGNMENT), "--reports")
        with file_errors(folder, "write"):
            os.makedirs(folder, exist_ok=True)
            for file, content in alignment.files.items():
                (folder / file).write_bytes(content)
