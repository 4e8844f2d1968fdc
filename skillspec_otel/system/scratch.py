"""A job's temporary files. The folder is made on first use, since small jobs need none."""

from __future__ import annotations

import os
import threading
from typing import IO, TYPE_CHECKING, Self

from skillspec_otel.formats.sources import copy_of_pipe
from skillspec_otel.model.errors import file_errors

if TYPE_CHECKING:
    from tempfile import TemporaryDirectory


class Scratch:
    def __init__(self) -> None:
        self._folder: TemporaryDirectory[str] | None = None
        self._lock = threading.Lock()

    @property
    def path(self) -> str:
        with self._lock, file_errors("the temporary folder (TMPDIR)", "write"):
            if self._folder is None:
                import tempfile

                self._folder = tempfile.TemporaryDirectory(prefix="skillspec-otel-", ignore_cleanup_errors=True)
            return self._folder.name

    def new_file(self) -> IO[bytes]:
        return open(os.path.join(self.path, os.urandom(8).hex()), "xb+")

    def regular_file(self, path: str) -> str:
        """The path itself or, for standard input and pipes, which can be read only once, a copy."""
        if path != "-" and (not os.path.exists(path) or os.path.isfile(path) or os.path.isdir(path)):
            return path
        with file_errors(path, "read"):
            return copy_of_pipe(path, self.new_file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._folder:
            self._folder.cleanup()
