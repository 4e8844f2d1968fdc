"""Which file names this system takes, and how any text becomes one."""

import re
import sys
from hashlib import sha256

_UNSAFE_ANYWHERE = r"\A\.|[/\\]"
# From "Naming Files, Paths, and Namespaces" in Microsoft's Win32 documentation. A device's name is reserved in any
# case and with any extension, so its first letter counts as unsafe.
_DEVICES = r"CON|CONIN\$|CONOUT\$|PRN|AUX|NUL|(?:COM|LPT)[0-9¹²³]"
_UNSAFE_ON_WINDOWS = rf'[\\<>:"|?*]|[. ]\Z|\A(?=(?i:{_DEVICES}) *(?:\.|\Z)).'

if sys.platform == "win32":
    _ESCAPED = re.compile(f"{_UNSAFE_ANYWHERE}|{_UNSAFE_ON_WINDOWS}")
    _REFUSED = re.compile(f"/|{_UNSAFE_ON_WINDOWS}")
    _MAX_NAME_BYTES = 80  # by default a whole path may have only 260 characters
else:
    _ESCAPED = re.compile(_UNSAFE_ANYWHERE)
    _REFUSED = re.compile("/")
    _MAX_NAME_BYTES = 200  # of 255, which leaves room for a suffix

_HASH_DIGITS = 16


def as_file_name(text: str) -> str:
    """One path component for printable text: the text itself, as far as this system allows."""
    name = _ESCAPED.sub(lambda found: f"%{ord(found[0]):02X}", text).encode()
    if len(name) > _MAX_NAME_BYTES:
        name = name[: _MAX_NAME_BYTES - _HASH_DIGITS - 1] + b"~" + sha256(name).hexdigest()[:_HASH_DIGITS].encode()
    return name.decode(errors="ignore")


def is_file_name(name: str) -> bool:
    """Whether a file in a folder can have just this name, so that it leads to no other folder and to no device."""
    return name.isprintable() and not _REFUSED.search(name)


def expand_wildcards(paths: tuple[str, ...]) -> tuple[str, ...]:
    """Windows shells leave `*.jsonl` for the program to expand."""
    if sys.platform != "win32":
        return paths
    from glob import glob

    expanded: list[str] = []
    for path in paths:
        matches = sorted(glob(path.replace("[", "[[]"))) if "*" in path or "?" in path else []
        expanded += matches or [path]
    return tuple(expanded)
