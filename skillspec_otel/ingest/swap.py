"""Replaces or removes an import's own files, in an order that a kill cannot turn into a misleading run."""

import os
from contextlib import suppress

from skillspec_otel.model.records import DECISION, LEDGER, RSI
from skillspec_otel.runs import names
from skillspec_otel.system.files import move

# `events/` comes last. Until it is there the aligner stops with an error, so a kill leaves no run that could mislead.
_ORDER_OF_SWAPPING = (
    names.TRACE,
    names.SUMMARY,
    names.LATE,
    names.FILES[RSI],
    names.PARTIAL_FILES[LEDGER],
    names.FILES[LEDGER],
    names.RECEIPT,
    names.PARTIAL_FILES[DECISION],
    names.FILES[DECISION],
)


def swap_in(staged: str, path: str) -> None:
    """Replace our files in `path`, and keep the user's."""
    new = os.listdir(staged)
    for stream in DECISION, LEDGER:
        whole, partial = os.path.join(path, names.FILES[stream]), os.path.join(path, names.PARTIAL_FILES[stream])
        if os.path.lexists(whole) and not os.path.lexists(partial):
            move(whole, partial)
    for name in _ORDER_OF_SWAPPING:
        target = os.path.join(path, name)
        if os.path.lexists(target) and (name not in new or os.path.isdir(target)):
            move(target, os.path.join(staged, f"old-{name}"))
        if name in new:
            move(os.path.join(staged, name), target)


def remove_import(path: str) -> None:
    """Remove our files, whose records another directory now holds, and the folder unless the user has files in it."""
    for name in _ORDER_OF_SWAPPING:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(path, name))  # a run that was too young for its key has no events/
    with suppress(OSError):
        os.rmdir(path)
