"""What the hook reads of a run, and how it adds items to it."""

import os
import re
from contextlib import suppress

import msgspec

from skillspec_otel.model.errors import InputError, file_errors
from skillspec_otel.model.observed import Owner, owner_in
from skillspec_otel.model.records import DECISION, LEDGER, RSI, Fields, Stream, fields_of
from skillspec_otel.runs import names
from skillspec_otel.runs.lines import split_unchecked
from skillspec_otel.system.files import append_unless_link, open_unless_link
from skillspec_otel.system.locks import locked
from skillspec_otel.system.processes import run_program

_LOCK_LIMIT_S = 1.0
_GIT_LIMIT_S = 0.3
_ITEM_ID = re.compile(rb'"item_id":"([^"]*)"')


def is_there(run: str) -> bool:
    return os.path.isdir(os.path.join(run, names.FILES[DECISION]))


def is_agents_own(run: str) -> bool:
    """An imported run and a Recorder's have a receipt, and are never written to."""
    return not os.path.lexists(os.path.join(run, names.RECEIPT))


def records_of(run: str, stream: Stream) -> list[bytes]:
    with suppress(OSError), open_unless_link(os.path.join(run, names.FILES[stream])) as file:
        return [record for records, _ in split_unchecked(file) for record in records]
    return []


def session_of(run: str) -> str | None:
    return owner_in(fields_of(RSI, record) for record in records_of(run, RSI)).session


def has_final_response(run: str) -> bool:
    rows = (row for row in records_of(run, LEDGER) if b"final_response_sent" in row)
    return any(fields_of(LEDGER, row).get("event") == "final_response_sent" for row in rows)


def owner_now(agent: str, session: str, run: str) -> Owner:
    def git(*arguments: str) -> str | None:
        with suppress(InputError):
            finished = run_program(["git", "-C", run, *arguments], limit_s=_GIT_LIMIT_S)
            return None if finished.exit_code else finished.output.decode(errors="replace").strip()
        return None

    return Owner(
        agent, session, git("symbolic-ref", "--short", "-q", "HEAD"), git("rev-parse", "--verify", "-q", "HEAD")
    )


def add_items(run: str, header: Fields, items: list[Fields]) -> None:
    """Those that are there already are left out, so a hook that was cut short can do its work again."""
    path, run_id = os.path.join(run, names.FILES[RSI]), os.path.basename(run)
    with file_errors(path, "write"), locked(run, _LOCK_LIMIT_S):
        text = b""
        with suppress(FileNotFoundError), open_unless_link(path) as file:
            text = file.read()
        if (last_line := text.rpartition(b"\n")[2]) and not fields_of(RSI, last_line):  # a hook was killed as it wrote
            text = text.removesuffix(last_line)
            os.truncate(path, len(text))
        known = {item_id.decode(errors="replace") for item_id in _ITEM_ID.findall(text)}
        new = [] if text.strip() else [header]
        new += {item["item_id"]: item for item in items if item["item_id"] not in known}.values()
        lines = b"".join(msgspec.json.encode({"trace_id": run_id} | record) + b"\n" for record in new)
        if lines:
            append_unless_link(path, lines if text.endswith(b"\n") or not text else b"\n" + lines)
