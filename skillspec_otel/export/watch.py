"""Tells which runs under some folders may have changed."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import watchfiles

from skillspec_otel.model.errors import InputError
from skillspec_otel.runs.files import list_folder
from skillspec_otel.runs.find import Location, find_runs, is_run
from skillspec_otel.runs.names import RUN_SIGNS, STAGING

_TICK_MS = 200
_RESCAN_S = 120  # notifications can be lost, and some file systems send none


def changed_runs(
    folders: Sequence[str], stop: threading.Event, tell: Callable[[InputError | str], None]
) -> Iterator[set[str]]:
    """Yields five times a second, changes or none, until `stop` is set. A folder need not exist yet."""
    logging.getLogger("watchfiles").setLevel(logging.ERROR)
    folders = [os.path.realpath(folder) for folder in folders]
    force_polling, told = None, set()

    def scan(paths: Sequence[str]) -> set[str]:
        found = list(find_runs(paths))
        for error in found:
            if isinstance(error, InputError) and str(error) not in told and os.path.lexists(error.place):
                told.add(str(error))
                tell(error)
        return {os.path.dirname(at.path) if at.ranges else at.path for at in found if isinstance(at, Location)}

    while not stop.is_set():
        present, rescan_at = _identities(folders), 0.0
        if not present:
            stop.wait(_TICK_MS / 1000)
            yield set()
            continue
        try:
            for changes in watchfiles.watch(
                *present,
                watch_filter=None,
                debounce=_TICK_MS,
                rust_timeout=_TICK_MS,
                yield_on_timeout=True,
                stop_event=stop,
                force_polling=force_polling,
                poll_delay_ms=1000,
                ignore_permission_denied=True,
            ):
                if _identities(folders) != present:
                    break
                # The first scan comes after the watch has begun, so nothing falls between the two.
                if time.monotonic() >= rescan_at:
                    rescan_at = time.monotonic() + _RESCAN_S
                    yield scan(list(present))
                yield _runs_at({path for _, path in changes if STAGING not in path}, scan)
        except FileNotFoundError:
            continue
        except (OSError, RuntimeError) as error:
            if force_polling:
                raise InputError(", ".join(folders), f"it cannot be watched ({error})", "Check the folder") from None
            tell(f"The folders cannot be watched ({error}), so they are polled. Raise fs.inotify.max_user_watches.")
            force_polling = True
    yield scan(list(_identities(folders)))


def _identities(folders: Sequence[str]) -> dict[str, int]:
    present = {}
    for folder in folders:
        with suppress(OSError):
            present[folder] = os.stat(folder).st_ino
    return present


def _runs_at(paths: set[str], scan: Callable[[Sequence[str]], set[str]]) -> set[str]:
    """The runs that hold these paths, and those inside any that is a new folder."""
    runs = set()
    parents = {os.path.dirname(path) for path in paths}
    for folder in {os.path.dirname(p) if os.path.basename(p) == "events" else p for p in parents}:
        with suppress(OSError):
            if any(os.path.lexists(f"{folder}/{name}") for name in RUN_SIGNS) and is_run(list_folder(folder)):
                runs.add(folder)
    elsewhere = [path for path in paths if os.path.dirname(path) not in runs]
    gone = {path for path in elsewhere if not os.path.lexists(path)}
    return runs | gone | scan([path for path in elsewhere if os.path.isdir(path) and not os.path.islink(path)])
