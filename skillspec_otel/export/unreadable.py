"""A run that cannot be read goes as a seal that says so. Otherwise a gate would pass on what was sent of it before."""

import os
import re
import time
from contextlib import suppress

from skillspec_otel.export.exporter import ExportOptions, policy_for
from skillspec_otel.export.seals import UnsentSeal
from skillspec_otel.model.errors import InputError
from skillspec_otel.model.records import DECISION, LEDGER, RSI, Segment, event_record, fields_of, parse_json
from skillspec_otel.model.seal import Extent, LastWrite, Seal
from skillspec_otel.runs import names
from skillspec_otel.runs.files import Entries, list_events, list_folder, open_file, read_small_file
from skillspec_otel.runs.find import Location, last_write
from skillspec_otel.runs.lines import split_unchecked
from skillspec_otel.runs.reader import run_id_in
from skillspec_otel.runs.receipt import Receipt, read_receipt
from skillspec_otel.system.files import read_start
from skillspec_otel.wire.identity import first_key
from skillspec_otel.wire.masking import Masker, resource_to_send
from skillspec_otel.wire.values import clip

_TRACE_ID = re.compile(rb'"trace_id"\s*:\s*("(?:[^"\\]|\\.){1,2048}")')
_BYTES_SEARCHED_FOR_IDS = 2**26


def unreadable_seals(location: Location, error: InputError, options: ExportOptions) -> list[UnsentSeal]:
    """One for the run there, or one for each trace that an RSI file names, as far as their ids can be made out."""
    receipt, written = None, last_write(location)
    first: Segment = {}
    if location.ranges:
        run_ids = [location.trace_id]
    elif os.path.isfile(location.path):
        run_ids = _trace_ids_in(location.path)
    else:
        receipt, first, is_original = _start_of_run(location.path)
        run_ids = [receipt.run_id if receipt else run_id_in(first) or os.path.basename(os.path.abspath(location.path))]
        if not is_original:
            written = LastWrite()  # this copy is at fault, so any seal of the original outranks it

    policy = policy_for(receipt, options.policy)
    masker = Masker(policy)
    # The path is this machine's business.
    reason = clip(masker.text(f"{os.path.basename(error.place)}: {error.problem}"))
    seal = Seal({}, False, Extent(), last_write=written, unreadable=reason)
    resource, now_ns = resource_to_send(options.resource, policy), time.time_ns()
    sent_ids = {run_id: masker.text(run_id) for run_id in run_ids if names.is_usable_run_id(run_id)}
    as_sent = {stream: masker.records(stream, records) for stream, records in first.items()}
    seals = []
    for run_id, sent_id in sent_ids.items():
        key = receipt.key if receipt else first_key(run_id, sent_id, as_sent) if as_sent else ""
        seals.append(UnsentSeal(sent_id, key, seal, now_ns, "", resource))
    return seals


def _start_of_run(path: str) -> tuple[Receipt | None, Segment, bool]:
    """Its receipt, the record that makes its key if that is sound, and whether it is an original."""
    entries: Entries = {}
    receipt, first = None, {}
    with suppress(OSError, InputError):
        entries = list_folder(path)
        receipt = read_receipt(entries)
    with suppress(OSError, InputError, UnicodeError):
        first = _first_record(entries)
    is_partial = names.PARTIAL_FILES[DECISION] in entries or names.PARTIAL_FILES[LEDGER] in entries
    if names.RECEIPT in entries and receipt is None:
        first = {}  # the key was in the receipt
    return receipt, first, not is_partial and not (receipt and receipt.is_of_import)


def _first_record(entries: Entries) -> Segment:
    first: Segment = {}
    if names.FILES[DECISION] in entries:
        events = [file for file in list_events(entries[names.FILES[DECISION]])[0] if file.name.startswith("000001.")]
        first[DECISION] = [event_record(file.name, read_small_file(file)) for file in events[:1]]
    elif names.FILES[LEDGER] in entries and names.FILES[RSI] not in entries:
        with open_file(entries[names.FILES[LEDGER]]) as file:
            first[LEDGER] = next(split_unchecked(file), ([], b""))[0][:1]
    return {stream: records for stream, records in first.items() if records and fields_of(stream, records[0])}


def _trace_ids_in(path: str) -> list[str]:
    found = []
    with suppress(OSError):
        for quoted in dict.fromkeys(_TRACE_ID.findall(read_start(path, _BYTES_SEARCHED_FOR_IDS).replace(b"\0", b""))):
            with suppress(ValueError):
                found.append(parse_json(quoted))
    return found
