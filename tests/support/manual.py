"""Reads the manual's code blocks, and follows them as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.peers import ROOT

PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted((ROOT / "docs").glob("*.md")))]
_VARYING = re.compile(r"run-\d+-\w+|\d{4}-\d\d-\d\d[T ][\d:]+|\d\d:\d\d:\d\d|(?:[0-9a-f]+-){4}[0-9a-f]+|[0-9a-f]{12,}")


class Block(NamedTuple):
    language: str
    text: str
    save_as: str
    """The file that the sentence before it tells the reader to save it as, if any."""


def blocks_of(page):
    found = re.findall(r"(?:Save this as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [Block(language, text, name) for name, language, text in found]


def blocks(page, language):
    return [block.text for block in blocks_of(page) if block.language == language]


def assert_shows(shown, printed):
    """Ids, times and the width of columns may differ, and `...` stands for anything."""
    shown, printed = (" ".join(_VARYING.sub("*", text).split()) for text in (shown, printed))
    assert re.fullmatch(".*".join(re.escape(part.strip()) for part in shown.split("...")), printed), printed


class Reader:
    """Has a home folder and a shell, and types our servers' addresses for those in the manual."""

    def __init__(self, home, folder, addresses):
        self.home, self.folder, self._addresses = home, folder, addresses
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.environ = os.environ | {"HOME": str(home), "PATH": path}

    def type(self, line):
        """What it prints. It must exit 0, unless its comment says otherwise."""
        for shown, real in self._addresses.items():
            line = line.replace(shown, real)
        script = f"{line}\ncode=$?; pwd >~/.folder; exit $code"
        done = subprocess.run(["bash", "-c", script], cwd=self.folder, env=self.environ, capture_output=True, text=True)
        expected = re.search(r"#.*exits (\d)", line)
        assert done.returncode == int(expected[1] if expected else 0), f"{line}\n{done.stdout}{done.stderr}"
        self.folder = Path((self.home / ".folder").read_text().strip())
        return done.stdout

    def follow(self, page):
        """A block of text is what the command before it prints. Returns how many of those were compared."""
        printed, compared = "", 0
        for block in blocks_of(page):
            if block.save_as:
                (self.folder / block.save_as).write_text(block.text)
            elif block.language == "sh":
                *_, printed = map(self.type, block.text.splitlines())
            elif block.language == "text":
                assert_shows(block.text, printed)
                compared += 1
        return compared
