"""A run's records need not fit in memory."""

import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skillspec_otel import NotFoundError, export_runs, import_runs
from skillspec_otel.ingest import record_table
from skillspec_otel.ingest.record_table import RecordTable, gaps_in
from skillspec_otel.report.display import masked_run
from skillspec_otel.report.run_tree import tree_of
from skillspec_otel.runs.find import Location
from skillspec_otel.runs.loader import load_run
from tests.support.runs import append_rows, contents, make_run
from tests.support.spans import exported, imported, read_spans

LEDGER_BYTES = 48 * 2**20
ROW = {"event": "evidence_attached", "message": "x" * 2000}


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def huge(tmp_path_factory):
    run = make_run(tmp_path_factory.mktemp("huge"), rows=[ROW] * (LEDGER_BYTES // 2048))
    append_rows(run, {"event": "forbid_violated", "message": "password=hunter2"})
    export_runs(run, to=run.parent / "spans")
    return run


def test_importing_it_and_importing_it_again_hold_only_a_part(tmp_path, huge):
    for _ in range(2):
        report, peak = peak_bytes(lambda: import_runs(huge.parent / "spans", out=tmp_path))
        assert report.runs[0].status == "masked"
        assert peak < LEDGER_BYTES * 2 / 3
    expected = (huge / "execution.jsonl").read_bytes().replace(b"hunter2", b"[MASKED]")
    assert (tmp_path / "run-1/execution.jsonl").read_bytes() == expected


def test_showing_it_holds_only_a_part_and_masks_its_last_row(huge):
    tree, peak = peak_bytes(lambda: tree_of(masked_run(load_run(Location(str(huge)))), 10))
    assert tree.sections["What was done"][-1].text == "forbid_violated: password=[MASKED]"
    assert peak < LEDGER_BYTES * 2 / 3


def test_a_gap_in_it_is_named_whatever_order_its_spans_come_in(tmp_path, huge):
    spans = read_spans(huge.parent / "spans")
    lost = spans.pop(100)
    random.Random(1).shuffle(spans)
    (back,) = imported(spans, tmp_path / "out").runs
    assert back.problem_kinds == ["missing"]
    assert imported([*spans, lost], tmp_path / "out").ok


def test_a_long_record_can_be_imported_twice(tmp_path):
    run = make_run(tmp_path, rows=[{"event": "long", "text": "x" * 300_000}])
    for _ in range(2):
        assert imported(exported(run) * 2, tmp_path / "out").ok
    assert contents(tmp_path / "out/run-1", derived=False) == contents(run, derived=False)


@given(st.lists(st.dictionaries(st.integers(1, 40), st.sampled_from([b"a", b"a", b"a", b"b"]), max_size=9)))
def test_a_table_on_disk_agrees_with_a_dict(lots):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(record_table, "MOST_STREAM_BYTES_IN_MEMORY", 500)
        patch.setattr(record_table, "_POSITIONS_A_PAGE", 8)
        table, versions = RecordTable(), {}
        for lot in lots:
            table.add(lot)
            for position, record in lot.items():
                versions.setdefault(position, set()).add(record)
        gaps = gaps_in(table.survey(), 30)
        assert list(table.records()) == [min(versions[position]) for position in sorted(versions)]
    assert len(table.records()) == len(versions)
    assert table.conflicts == {position for position, records in versions.items() if len(records) > 1}
    assert {at for first, last in gaps for at in range(first, last + 1)} == set(range(1, 31)) - versions.keys()


@pytest.mark.parametrize("envelope", [b"result", b"trace"])
def test_a_backends_answer_on_one_huge_line_is_never_in_memory_whole(tmp_path, envelope):
    span = b'{"traceId":"%b","spanId":"%b","name":"%b"}' % (b"a" * 32, b"b" * 16, b"n" * 1000)
    group = b'{"resource":{},"scopeSpans":[{"spans":[%b]}]}' % b",".join([span] * 100)
    (path := tmp_path / "answer.json").write_bytes(
        b'{"%b":{"resourceSpans":[%b]}}' % (envelope, b",".join([group] * 400))
    )

    def importing():
        with pytest.raises(NotFoundError, match="40,000 spans"):
            import_runs(path, out=tmp_path / "out")

    assert peak_bytes(importing)[1] < path.stat().st_size / 2
