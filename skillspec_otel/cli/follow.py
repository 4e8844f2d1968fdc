"""The terminal side of `export --follow`."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import time
from contextlib import closing
from typing import Any, NoReturn

import click
import msgspec

from skillspec_otel.backends.settings import send_settings
from skillspec_otel.cli.output import say, say_error, show
from skillspec_otel.config import export_options
from skillspec_otel.export.bookmarks import State
from skillspec_otel.export.follow import Follower
from skillspec_otel.export.watch import changed_runs
from skillspec_otel.model.errors import Exit, SkillSpecOtelError
from skillspec_otel.model.results import RunResult
from skillspec_otel.model.times import parse_moment
from skillspec_otel.report.transfer import details
from skillspec_otel.runs.find import DEFAULT_FOLDER

_LONGEST_BACKLOG_SLICE_S = 0.5


def follow_until_stopped(
    paths: tuple[str, ...], idle_s: float, state_path: str | None, as_json: bool, given: dict[str, Any]
) -> NoReturn:
    folders = paths or (DEFAULT_FOLDER,)
    if given["verify"] or (given["to"] and given["endpoint"]):
        raise click.UsageError("--follow takes either --to or --endpoint, and no --verify.")
    if files := [path for path in folders if path == "-" or os.path.isfile(path)]:
        raise click.UsageError(f"--follow watches folders, and {files[0]!r} is not one.")

    def tell(news: RunResult | SkillSpecOtelError | str) -> None:
        if isinstance(news, SkillSpecOtelError):
            say_error(news)
        elif isinstance(news, str):
            say(news)
        elif as_json:
            show(json.dumps({"runs": [msgspec.to_builtins(news)]}))
        else:
            say("  ".join([f"{news.status:<10}", news.run_id, *(details(news) if news.status != "open" else ())]))

    to = given["to"] or send_settings(os.environ, given["endpoint"], given["protocol"])
    options = export_options(given["content"], given["mask"], given["profile"], restamp=given["restamp"])
    since_ns = parse_moment(given["since"], time.time_ns(), "--since")
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())
    with closing(State(state_path, to, options)) as state:
        follower = Follower(to, options, state, idle_s=idle_s, since_ns=since_ns, tell=tell)
        names = ", ".join(path if os.path.isdir(path) else f"{path} (not there yet)" for path in folders)
        say(f"Following {names} to {to if isinstance(to, str) else to.target.shown}. Stop with Ctrl-C.")
        for runs in changed_runs(folders, stop, tell):
            follower.notice(runs)
            slice_ends = time.monotonic() + _LONGEST_BACKLOG_SLICE_S
            while follower.work(is_last_chance=stop.is_set()) and time.monotonic() < slice_ends:
                pass
    sys.exit(Exit.BACKEND if follower.is_failing or follower.has_lost_spans else Exit.OK)
