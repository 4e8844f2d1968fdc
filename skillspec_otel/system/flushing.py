"""Gets what was written onto the disk, so that a power cut cannot take back what was reported."""

import errno
import os
import sys
import threading

CAN_FLUSH_FILE_SYSTEM = sys.platform == "linux"


def flush_tree(top: str) -> None:
    for folder, _, files in os.walk(top, topdown=False):
        for name in files:
            _flush(os.path.join(folder, name), os.O_RDWR)  # Windows flushes only what is open for writing
        flush_folder(folder)


def flush_folder(folder: str) -> None:
    """Its list of names. Windows has no way to ask for that, and NTFS keeps names in its journal."""
    if sys.platform != "win32":
        _flush(folder, os.O_RDONLY)


def flush_file_system(folder: str) -> None:
    """All of the file system that holds it. For thousands of small files, that is far quicker than one by one."""
    import ctypes

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)


class FileSystemFlush:
    """One `flush_file_system` in parts. They run beside the work that writes, so little is left for its end."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._thread: threading.Thread | None = None
        self._error: OSError | None = None

    def keep_up(self) -> None:
        """Start on what has been written so far, unless the last part is still under way."""
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._flush_part, daemon=True)
            self._thread.start()

    def finish(self) -> None:
        flush_file_system(self._folder)
        if self._thread:
            self._thread.join()
        if self._error:  # the system tells of a failed write only once
            raise self._error

    def _flush_part(self) -> None:
        try:
            flush_file_system(self._folder)
        except OSError as error:
            self._error = error


def _flush(path: str, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot be asked
            raise
    finally:
        os.close(descriptor)
