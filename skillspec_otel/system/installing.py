"""How to add a package to the environment that we run in, which depends on what made that environment."""

import os
import sys
from importlib.util import find_spec


def command_to_install(package: str) -> str:
    if os.path.exists(os.path.join(sys.prefix, "pipx_metadata.json")):
        return f"pipx inject {os.path.basename(sys.prefix)} {package}"
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    # uv puts no pip into its environments.
    return f"{python} -m pip install {package}" if find_spec("pip") else f"uv pip install --python {python} {package}"
