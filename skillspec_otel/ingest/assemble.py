"""The spans that arrived under one run id, and what was imported of it before, to runs."""

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from skillspec_otel.ingest import late_scores
from skillspec_otel.ingest.draft import Draft
from skillspec_otel.ingest.index import SpansOfRun
from skillspec_otel.ingest.selection import origin_from_records
from skillspec_otel.ingest.unsealed import assemble_unsealed, keep_earlier_items, scores_for
from skillspec_otel.ingest.versions import join_across_keys, one_draft_of
from skillspec_otel.model.problems import kinds_of
from skillspec_otel.model.run import NEVER_NS, Origin, RecordedRun, SpanOrigin
from skillspec_otel.runs import trust
from skillspec_otel.wire import keys
from skillspec_otel.wire.decoder import DecodedSpan
from skillspec_otel.wire.identity import keys_over_time
from skillspec_otel.wire.seal import marks_of_late_scores

type EarlierImports = Callable[[str], dict[str, RecordedRun]]
"""Given a run id, the runs with that id that were imported before, by key."""


def _nothing_earlier(run_id: str) -> dict[str, RecordedRun]:
    return {}


def assemble(spans: SpansOfRun, earlier: EarlierImports = _nothing_earlier) -> list[RecordedRun]:
    """Each run that these spans add to. Several runs can have one id; their keys tell them apart."""
    unsealed = assemble_unsealed(spans.unsealed(), spans.boundary) if spans.unsealed_pickles else []
    for run in unsealed:
        # Its key is made of its first trace, and an earlier import may have begun with another.
        known = [key for key, before in earlier(run.run_id).items() if before.marks.unsealed]
        run.key = run.key if run.key in known else min(known, default=run.key)
        if (before := earlier(run.run_id).get(run.key)) and not trust.is_changed(before):
            keep_earlier_items(run, before)

    unsealed_keys = {run.key for run in unsealed}
    before_by_key = {key: run for key, run in earlier(spans.run_id).items() if key not in unsealed_keys}
    drafts, late = _drafts(spans, before_by_key)
    _add_what_others_say(drafts, spans)
    sealed = _finish(drafts)

    is_only_run = sum(run.run_id == spans.run_id for run in [*sealed, *unsealed]) == 1
    runs = []
    for run in *sealed, *unsealed:
        _add_late_scores(run, late, earlier(run.run_id), is_only_run=is_only_run)
        if spans.boundary and not run.marks.unsealed:
            for is_own in True, False:
                scores = scores_for(run, spans.late_scores(in_own_trace=is_own), spans.boundary, is_only_run=is_own)
                run.late = late_scores.merged(run.late, scores) if scores else run.late
        if run.key and "" in before_by_key:  # that receipt stood for a run whose key was not known
            run.former_keys.append("")
        if run.key in unsealed_keys or drafts[run.key].has_new_spans:
            runs.append(run)
        elif drafts[run.key].is_named_in_cut_input or not drafts[run.key].new_claims.isdisjoint(run.unmet_claims):
            if not run.unmet_claims:
                _origin(run).add_span(
                    SpanOrigin(run.trace_id, start_ns=0, end_ns=NEVER_NS, resource=run.resource)
                )  # of any time
            runs.append(run)
        elif any(run.former_keys) or any(span.key in ("", run.key) for span in late):
            _origin(run).add(origin_from_records(run))  # no span of its own says when it ran, or of which skill
            runs.append(run)
    # The first gets the plain folder name, so the order must not depend on that of the spans.
    return sorted(runs, key=lambda run: (not trust.is_whole(run), _origin(run).start_ns, run.key))


def _drafts(spans: SpansOfRun, earlier: dict[str, RecordedRun]) -> tuple[dict[str, Draft], list[DecodedSpan]]:
    """A draft for each key, and the spans of late scores."""
    versions: dict[str, dict[str, Draft]] = defaultdict(dict)

    def draft_for(key: str, policy: str) -> Draft:
        if policy not in versions[key]:
            versions[key][policy] = Draft(spans.run_id, key, policy)
        return versions[key][policy]

    for key, run in earlier.items():
        draft_for(key, run.seal.policy if run.seal else "").build_on(run)
    late, damaged = [], []
    for span in spans.sealed():
        if span.stream == keys.LATE_STREAM:
            late.append(span)
        elif span.damage:
            damaged.append(span)
        else:
            draft_for(span.key, span.policy).add(span)

    known = versions.keys() - {""}
    for span in _without_intact_copy(damaged, spans):
        if known and span.key not in known and not (span.damage and span.damage.is_replaceable):
            for key in known:  # its key may be any of theirs, damaged
                draft_for(key, span.policy).add(replace(span, stream="", records={}, parts=[]))
        else:
            draft_for(span.key, span.policy).add(span)
    return {key: one_draft_of(list(by_policy.values())) for key, by_policy in versions.items()}, late


def _add_what_others_say(drafts: dict[str, Draft], spans: SpansOfRun) -> None:
    """Other runs' seals, and input that is cut short, can name a run of which nothing has arrived."""
    for claim in spans.claims:
        drafts.setdefault(claim.key, Draft(spans.run_id, claim.key)).new_claims.add(claim)
    if spans.is_named_in_cut_input:
        drafts.setdefault("", Draft(spans.run_id, "")).is_named_in_cut_input = True
    if "" in drafts and len(drafts) > 1:
        keyless = drafts.pop("")
        for draft in drafts.values():
            draft.take_over(keyless)


def _without_intact_copy(damaged: list[DecodedSpan], spans: SpansOfRun) -> list[DecodedSpan]:
    if not damaged:
        return []
    checksums = {span.checksum for span in damaged}
    intact = {span.checksum for span in spans.sealed() if span.checksum in checksums and not span.damage}
    return [span for span in damaged if span.checksum not in intact]


def _finish(drafts: dict[str, Draft]) -> list[RecordedRun]:
    """The runs, each with any version joined in that was sent while it was too young to have its key.

    A key is made of a run's first records. So an RSI header with no item yet, or a ledger with no decision yet, goes
    under another key than the same run does later.
    """
    runs = {key: draft.finish() for key, draft in drafts.items()}
    for key in sorted(runs) if len(runs) > 1 else ():
        history = keys_over_time(runs[key].run_id, runs[key].records) if key in runs else []
        for former_key in history[history.index(key) + 1 :] if key in history else ():
            if former_key not in runs:
                continue
            draft = drafts[key].joined_with(drafts[former_key])
            joined, later, former = draft.finish(), runs[key], runs[former_key]
            if _fit_together(later, former, joined):
                joined.former_keys = [*later.former_keys, former_key, *former.former_keys]
                drafts[key], runs[key] = draft, joined
                del runs[former_key]
    return list(join_across_keys(drafts, runs).values())


def _fit_together(later: RecordedRun, former: RecordedRun, joined: RecordedRun) -> bool:
    """If joining them makes a new kind of problem, they are two runs that only begin alike."""
    new_kinds = set(kinds_of(joined.problems)) - set(kinds_of(later.problems + former.problems))
    if "no_seal" in kinds_of(later.problems):  # then the former's seal stands in, and is of course too short
        new_kinds -= {"later_seal_missing", "beyond_seal", "later_export_lost"}
    return not new_kinds


def _add_late_scores(
    run: RecordedRun, late: list[DecodedSpan], earlier: dict[str, RecordedRun], *, is_only_run: bool
) -> None:
    run_keys = [run.key, *run.former_keys]
    unchanged = [earlier[key] for key in run_keys if key in earlier and not trust.is_changed(earlier[key])]
    kept = [score for before in unchanged for score in before.late]
    if not late and not kept:
        return
    own = late_scores.spans_for(run.run_id, run_keys, late, is_only_run=is_only_run)
    for span in own:
        _origin(run).add_span(span.origin)
    run.late = late_scores.merged(kept, [span.records[1] for span in own]) if own else kept
    run.marks |= marks_of_late_scores(run.late)
    run.notes += late_scores.notes_on_left_out(late, is_only_run=is_only_run)


def _origin(run: RecordedRun) -> Origin:
    assert run.origin is not None  # every run that is assembled has one
    return run.origin
