"""Reading, writing and moving files, with the same bytes and the same safety on every system."""

import errno
import os
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from typing import IO, BinaryIO

type FilePart = bytes | tuple[int, int]
"""The start and the end of a range of some file, or bytes that stand in the place of one."""

if sys.platform == "win32":
    # Without O_BINARY, Windows would change line ends, and stop reading at a Ctrl-Z.
    _READ = os.O_RDONLY | os.O_BINARY
    _WRITE = os.O_WRONLY | os.O_BINARY
    _APPEND = _WRITE | os.O_APPEND | os.O_CREAT
else:
    # What was a file when its folder was listed may be a link or a pipe by now.
    _READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    _WRITE = os.O_WRONLY
    _APPEND = _WRITE | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK

_FIRST_READ_BYTES = 2**14
_BUSY_FILE_PAUSES_S = (0.01, 0.05, 0.2, 0.5, 1.0) if sys.platform == "win32" else ()


def is_link(entry: os.DirEntry[str]) -> bool:
    """A symbolic link or, on Windows, a junction."""
    if sys.platform == "win32" and entry.stat(follow_symlinks=False).st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT:
        return True
    return entry.is_symlink()


def read_at(file: IO[bytes], offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)


def read_start(path: str, length: int) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(length)


def read_parts(path: str, parts: Iterable[FilePart]) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        for part in parts:
            yield part if isinstance(part, bytes) else read_at(file, part[0], part[1] - part[0])


def open_unless_link(path: str) -> BinaryIO:
    return open(os.open(path, _READ), "rb")


def read_unless_link(path: str, most_bytes: int) -> bytes:
    """Runs hold many tiny files, and going through `open()` would double their cost."""
    descriptor = os.open(path, _READ)
    try:
        content = os.read(descriptor, _FIRST_READ_BYTES)
        if len(content) == _FIRST_READ_BYTES:
            with open(descriptor, "rb", closefd=False) as file:
                content += file.read(most_bytes - len(content))
        return content
    finally:
        os.close(descriptor)


def write_new_file(path: str, blocks: Iterable[bytes]) -> None:
    """Raises FileExistsError rather than write over a file, or through a link."""
    descriptor = os.open(path, _WRITE | os.O_CREAT | os.O_EXCL, 0o666)
    try:
        for block in blocks:
            rest = memoryview(block)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
    finally:
        os.close(descriptor)


def append_unless_link(path: str, content: bytes) -> None:
    with open(os.open(path, _APPEND, 0o666), "ab") as file:
        file.write(content)


def move(source: str, target: str) -> None:
    """Rename in one step, in the place of any file that is there."""
    for pause_s in _BUSY_FILE_PAUSES_S:
        try:
            os.replace(source, target)
            return
        except PermissionError:  # Windows moves nothing that is open, and virus scanners open every new file
            time.sleep(pause_s)
    os.replace(source, target)


def move_if_free(folder: str, target: str) -> bool:
    """Rename a folder unless the name is taken, be it just now, or by a name that differs only in case."""
    if os.path.lexists(target):
        return False
    try:
        move(folder, target)
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY, errno.EACCES) and os.path.lexists(target):
            return False
        raise
    return True


def link_to(target: str, link: str) -> bool:
    """Make a symbolic link, and say whether that could be done. On Windows it takes a privilege that few users have."""
    if sys.platform != "win32":
        try:
            os.symlink(os.path.abspath(target), link)
            return True
        except OSError:  # some file systems have no links either
            pass
    return False
