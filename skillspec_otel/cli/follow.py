"""The terminal side of `export --follow`."""

import os
import sys
import threading
from contextlib import closing
from typing import NoReturn

import click

from skillspec_otel.cli.output import print_json, say, say_error
from skillspec_otel.export.bookmarks import Bookmarks
from skillspec_otel.export.exporter import ExportOptions
from skillspec_otel.export.follow import Follower, News
from skillspec_otel.export.sinks import Destination, name_of
from skillspec_otel.model.errors import Exit, SkillSpecOtelError
from skillspec_otel.model.results import RunResult
from skillspec_otel.report.display import note_masks_of
from skillspec_otel.report.transfer import details
from skillspec_otel.runs.find import DEFAULT_FOLDER
from skillspec_otel.system.stopping import on_stop_signals


def follow_until_stopped(
    paths: tuple[str, ...] | None,
    to: Destination,
    options: ExportOptions,
    *,
    since_ns: int | None,
    state: str | None,
    as_json: bool,
) -> NoReturn:
    folders = paths or (DEFAULT_FOLDER,)
    if others := [path for path in folders if path in ("-", "") or os.path.isfile(path)]:
        raise click.UsageError(f"--follow watches folders, and {others[0]!r} is not one.")

    def tell(news: News) -> None:
        if isinstance(news, SkillSpecOtelError):
            say_error(news)
        elif isinstance(news, str):
            say(news)
        else:
            _say_result(news, as_json=as_json)

    stop = threading.Event()
    on_stop_signals(lambda _: stop.set())
    with closing(Bookmarks(state, to, options)) as bookmarks:
        follower = Follower(to, options, bookmarks, since_ns=since_ns, tell=tell)
        names = ", ".join(path if os.path.isdir(path) else f"{path} (not there yet)" for path in folders)
        say(f"Following {names} to {name_of(to)}. Stop with Ctrl-C.")
        follower.follow(folders, stop)
    sys.exit(Exit.BACKEND if follower.has_undelivered_spans else Exit.OK)


def _say_result(result: RunResult, *, as_json: bool) -> None:
    note_masks_of([result])
    if as_json:
        print_json({"runs": [result]}, indent=None)
    else:
        say("  ".join([f"{result.status:<10}", result.run_id, *(details(result) if result.status != "open" else ())]))
