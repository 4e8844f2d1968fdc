"""Gets what was written onto the disk, so that a power cut cannot take back what was reported."""

from __future__ import annotations

import errno
import os
import sys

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


def _flush(path: str, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot be asked
            raise
    finally:
        os.close(descriptor)
