"""Runs inside the agents' jail: starts Jaeger, plays a scripted session, and gates on what arrived in Jaeger.

Its arguments are those of the kit's session.py. The results go to JSON files in the jail's home.
"""

import os
import runpy
import subprocess
import sys
from pathlib import Path

from tests.support.servers import Jaeger

HOME = Path.home()
sys.path.insert(0, "/opt/kit")
import scripts  # noqa: E402 (the kit's)

for name, step in {
    "mcpcaller": ("mcp", "T-42"),
    "shelluser": ("sh", "skillspec --version && git status --short"),
}.items():
    scripts.SCRIPTS[name] = [("sh", scripts.START), step, *scripts.FINISH]

with Jaeger(HOME / "jaeger", "memory") as jaeger:
    os.environ["INIT_ENDPOINT"] = jaeger.endpoint
    (HOME / "none.json").write_text('{"hooks": {}}')
    sys.argv += ["--hooks", str(HOME / "none.json")]
    runpy.run_path("/opt/kit/session.py")
    for result, arguments in {
        "gate": ["align", "--from", jaeger.url, "--since=1h", "--wait=5s", "--require-observed"],
        "local": ["align", "--require-observed"],
        "doctor": ["doctor"],
    }.items():
        with open(HOME / f"{result}.json", "w") as output:
            subprocess.run(["skillspec-otel", *arguments, "--json"], cwd=HOME / "app", stdout=output, check=False)
