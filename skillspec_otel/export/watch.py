"""Tells which run directories and RSI files under some folders may have changed."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

import watchfiles

from skillspec_otel.export.stateful import watched_path
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import DECISION
from skillspec_otel.runs.files import list_folder
from skillspec_otel.runs.find import NEVER_SEARCHED, Found, found_file, run_in, walk
from skillspec_otel.runs.names import FILES, RUN_FILES, is_runs_own

_TICK_MS = 200
_SECOND_LOOK_S = 1.5
_RESCAN_S = 120  # notifications can be lost, and some file systems send none


class _RecentPaths:
    """Polling compares times to the second, and so misses a change in the same second as the last that it saw."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[float, set[str]]] = deque()

    def along_with(self, paths: set[str]) -> set[str]:
        """These paths, and once more those of a moment ago."""
        now = time.monotonic()
        self._waiting.append((now + _SECOND_LOOK_S, paths))
        while self._waiting[0][0] <= now:
            paths = paths | self._waiting.popleft()[1]
        return paths


def changed_paths(
    folders: Sequence[str], stop: threading.Event, tell: Callable[[InputError | str], None]
) -> Iterator[set[str]]:
    """Yields five times a second, changes or none, until `stop` is set. A folder need not exist yet."""
    logging.getLogger("watchfiles").setLevel(logging.ERROR)
    folders = [os.path.realpath(folder) for folder in folders]
    force_polling, told, recent = None, set(), _RecentPaths()

    def paths_of(found: Found) -> set[str]:
        for error in found.errors:
            if str(error) not in told and os.path.lexists(error.place):
                told.add(str(error))
                tell(error)
        return {watched_path(each.path) for each in found.inputs if each.kind != "other"}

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
                    yield recent.along_with(paths_of(_walk_all(present)))
                changed = {path for _, path in changes if _is_searched(path, present)}
                gone = {path for path in changed if not os.path.lexists(path)}
                yield recent.along_with(paths_of(_found_at(changed))) | gone
        except FileNotFoundError:
            continue
        except (OSError, RuntimeError) as error:
            if force_polling:
                raise InputError(", ".join(folders), f"it cannot be watched ({error})", "Check the folder") from None
            tell(f"The folders cannot be watched ({error}), so they are polled. Raise fs.inotify.max_user_watches.")
            force_polling = True
    yield paths_of(_walk_all(_identities(folders)))


def _identities(folders: Sequence[str]) -> dict[str, int]:
    present = {}
    for folder in folders:
        with suppress(OSError):
            present[folder] = os.stat(folder).st_ino
    return present


def _walk_all(folders: Iterable[str]) -> Found:
    found = Found()
    for folder in folders:
        found.add(walk(folder))
    return found


def _is_searched(path: str, folders: Iterable[str]) -> bool:
    """Whether a walk of one of the folders would come to this path."""
    below = (path[len(folder) :] for folder in folders if path.startswith(folder))
    return any(NEVER_SEARCHED.isdisjoint(rest.split(os.sep)) for rest in below)


def _found_at(paths: set[str]) -> Found:
    """The runs that hold these paths, and whatever a walk would find at the others."""
    by_folder: dict[str, list[str]] = {}
    for path in paths:
        folder = os.path.dirname(path)
        is_event = os.path.basename(folder) == FILES[DECISION]
        by_folder.setdefault(os.path.dirname(folder) if is_event else folder, []).append(path)
    found = Found()
    for folder, changed in by_folder.items():
        run = None
        with suppress(OSError):
            # Listing a folder of 10,000 runs for each new one would be slow.
            if any(os.path.lexists(os.path.join(folder, name)) for name in RUN_FILES):
                run = run_in(folder, list_folder(folder))
        if run:
            found.inputs.append(run)
        for path in changed:
            is_own = run is not None and is_runs_own(os.path.relpath(path, folder).split(os.sep)[0])
            if is_own or os.path.islink(path):
                continue
            if os.path.isdir(path):
                found.add(walk(path))
            elif os.path.isfile(path):
                found.add(found_file(path))
    return found
