"""Real runs of the demo's spec, and what the gate makes of them."""

import os
import shutil
import subprocess
import time
from pathlib import Path

from tests.support.command import cli
from tests.support.peers import ROOT, peer
from tests.support.runs import append_rows, decide
from tests.support.spans import attributes

HARMLESS = {"event": "route_fulfilled", "id": "read_repository"}
VIOLATION = {"event": "native_search"}
END = {"event": "final_response_sent"}


class Project:
    def __init__(self, folder):
        peer("skillspec")
        self.folder, self.runs = folder, folder / "runs"
        self.spec = shutil.copy(ROOT / "skillspec_otel/demo/skill.spec.yml", folder)

    def run(self, *rows, task="review this"):
        run = decide(self.spec, task, self.runs)
        append_rows(run, *rows)
        return run

    def gate(self, *arguments, code):
        """By run id, its verdict and then the kinds of its problems or else its reason."""
        runs = cli("align", *arguments, "--spec", self.spec, "--allow-unproven", "--json", code=code).json["runs"]
        return {
            run["run_id"]: " ".join([run["verdict"], *filter(None, run["problem_kinds"] or [run["reason"]])])
            for run in runs
        }


def written(run, seconds_ago):
    for path in run, *run.iterdir():
        os.utime(path, (time.time() - seconds_ago,) * 2)
    return run


def without_runs(spans, *run_ids):
    return [span for span in spans if attributes(span)["skillspec.run.id"] not in run_ids]


def git(folder, *arguments):
    command = [peer("git"), "-C", folder, "-c", "init.defaultBranch=main", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, message="edit"):
    """Of every file but the runs. Returns its id."""
    git(folder, "init")
    git(folder, "add", "--all", "--", ".", ":!runs")
    git(folder, "commit", "--message", message)
    return git(folder, "rev-parse", "HEAD")


def edit(spec, old, new):
    text = Path(spec).read_text()
    assert old in text
    Path(spec).write_text(text.replace(old, new, 1))
