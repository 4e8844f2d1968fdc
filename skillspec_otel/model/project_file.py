"""Finds a project's file. The hook asks on every tool call, so this imports next to nothing."""

import os

PROJECT_FILE = "skillspec-otel.toml"


def project_folder(start: str = ".") -> str | None:
    """The nearest at or above `start` that has a project's file."""
    folder = os.path.abspath(start)
    while not os.path.isfile(os.path.join(folder, PROJECT_FILE)):
        if (parent := os.path.dirname(folder)) == folder:
            return None
        folder = parent
    return folder
