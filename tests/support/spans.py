"""OTLP JSON as plain data, for looking at spans and for damaging them."""

import json

from skillspec_otel import export_runs, import_runs
from tests.support.runs import contents, corpus_runs


def read_spans(path):
    requests = map(json.loads, path.read_bytes().splitlines())
    return [
        span
        for r in requests
        for group in r["resourceSpans"]
        for scope in group["scopeSpans"]
        for span in scope["spans"]
    ]


def write_spans(path, spans, resource=()):
    group = {"resource": {"attributes": list(resource)}, "scopeSpans": [{"spans": spans}]}
    path.write_text(json.dumps({"resourceSpans": [group]}) + "\n")
    return path


def exported(run, **options):
    """The spans of a run, or of an RSI file."""
    export_runs(run, to=(path := run.parent / f"{run.name}.spans"), **options)
    spans = read_spans(path)
    path.unlink()
    return spans


def imported(spans, out, **options):
    return import_runs(write_spans(out.parent / f"{out.name}.spans", spans), out=out, **options)


def attributes(holder):
    return {pair["key"]: next(iter(pair["value"].values())) for pair in holder.get("attributes", ())}


def without(spans, name):
    kept = [span for span in spans if span["name"] != name]
    assert len(kept) < len(spans)
    return kept


def assert_corpus_is_in(out):
    originals = corpus_runs()
    assert len(originals) == 57
    for original in originals:
        assert contents(out / original.name) == contents(original), original.name
