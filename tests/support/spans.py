"""OTLP JSON as plain data, for looking at spans and for damaging them."""

import json

from skillspec_otel import export_runs, import_runs
from skillspec_otel.export.seals import UnsentSeal
from skillspec_otel.formats.otlp_json_writer import OTLP_JSON
from skillspec_otel.model.seal import FileEnds, Marks
from skillspec_otel.wire.encoder import Encoder
from skillspec_otel.wire.policy import Policy
from skillspec_otel.wire.tree import SpanTree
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


def forged(run_id, file_name="000001.a.json", key=None):
    """A soundly sealed run from a producer that checks nothing."""
    encoder, ending = Encoder(run_id, Policy(), time_ns=10**18, key=key), FileEnds({"decision": ""})
    tree = SpanTree(encoder, {})
    spans = tree.arrange(encoder.encode({"decision": [f'{file_name}\n{{"seq":1}}'.encode()]}, ending))
    seal = UnsentSeal(run_id, encoder.key, encoder.seal(ending, Marks(), closed=True), 10**18, tree.root_id, {})
    return OTLP_JSON.request([OTLP_JSON.span(span) for span in [*spans, seal.span([])]])
