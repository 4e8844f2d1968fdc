"""A job's temporary files, which go when the job ends, however it ends."""

import os
import threading
import weakref
from contextlib import suppress
from typing import IO, Self

from skillspec_otel.model.errors import file_errors
from skillspec_otel.system.stopping import IfStopped

TEMPORARY_FOLDER = "the temporary folder (TMPDIR)"
_REMOVAL_ATTEMPTS = 20
_STANDARD_INPUT = 0


def new_name() -> str:
    return os.urandom(8).hex()


def remove_folder(path: str) -> None:
    """Also while threads or child processes that are about to end still write into it."""
    with suppress(OSError):
        os.rmdir(path)
    for _ in range(_REMOVAL_ATTEMPTS):
        if not os.path.lexists(path):
            return
        import shutil  # slow to import, and a small job leaves only empty folders

        shutil.rmtree(path, ignore_errors=True)


def is_pipe(path: str) -> bool:
    """Whether it can be read only once."""
    return path == "-" or (os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path))


def nameless_file(owner: object) -> IO[bytes]:
    """A temporary file that lasts as long as `owner`. The system removes it even after a kill."""
    import tempfile  # slow to import, and small jobs need none

    file = tempfile.TemporaryFile()  # noqa: SIM115
    weakref.finalize(owner, file.close)
    return file


class Scratch:
    """A private folder for a `with` block. It is made on first use, since small jobs need none."""

    def __init__(self) -> None:
        self._folder: str | None = None
        self._making = threading.RLock()
        self._if_stopped = IfStopped(self._remove_while_in_use)

    @property
    def path(self) -> str:
        with self._making, file_errors(TEMPORARY_FOLDER, "write"):
            if self._folder is None:
                import tempfile

                # Named before it is made, so that a signal at any moment finds it.
                self._folder = os.path.join(tempfile.gettempdir(), f"skillspec-otel-{new_name()}")
                os.mkdir(self._folder, 0o700)
            return self._folder

    def new_path(self) -> str:
        return os.path.join(self.path, new_name())

    def new_file(self) -> IO[bytes]:
        return open(self.new_path(), "xb+")

    def copy_of_pipe(self, path: str) -> str:
        """A regular file with all that the pipe gives. `-` is standard input."""
        import shutil

        source = _STANDARD_INPUT if path == "-" else path
        with open(source, "rb", closefd=path != "-") as pipe, self.new_file() as copy:
            shutil.copyfileobj(pipe, copy)
            return copy.name

    def __enter__(self) -> Self:
        self._if_stopped.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._remove()
        self._if_stopped.__exit__()

    def _remove(self) -> None:
        if self._folder:
            remove_folder(self._folder)

    def _remove_while_in_use(self) -> None:
        """The process is about to end, but until it does its other threads go on working here."""
        self._making.acquire()  # for good, so that none of them makes the folder after all
        if self._folder:
            with suppress(OSError):
                os.rename(self._folder, aside := f"{self._folder}-stopped")
                self._folder = aside
        self._remove()
