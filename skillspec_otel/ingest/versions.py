"""Versions of one run that were masked under different policies are not in conflict. The longest whole one counts."""

from collections import defaultdict
from functools import reduce
from itertools import combinations

from skillspec_otel.ingest.draft import Draft
from skillspec_otel.model.problems import kinds_of
from skillspec_otel.model.records import STREAMS, Stream
from skillspec_otel.model.run import RecordedRun
from skillspec_otel.model.times import time_of
from skillspec_otel.runs import trust


def one_draft_of(versions: list[Draft]) -> Draft:
    """For drafts with one key. Mostly the policies made no difference, and then each may hold a part of the run."""
    if len(versions) == 1:
        return versions[0]
    joined = reduce(Draft.joined_with, versions)
    run = joined.finish()
    kinds = kinds_of(run.problems)
    if not ("conflict" in kinds or ("altered" in kinds and run.marks.masked)):
        return joined
    runs = {version: version.finish() for version in versions}
    if all(one.could_be_version_of(other) for one, other in combinations(versions, 2)):
        return _best_of(runs)
    return joined


def join_across_keys(drafts: dict[str, Draft], runs: dict[str, RecordedRun]) -> dict[str, RecordedRun]:
    """The runs, less each that another stands in for. A key is made of masked text, so versions can differ in it."""
    if len(runs) < 2 or len({policy for key in runs for policy in drafts[key].policies}) < 2:
        return runs
    by_start: dict[tuple[Stream, int | None], list[str]] = defaultdict(list)
    for key in sorted(runs):
        if stream := next((stream for stream in STREAMS if runs[key].records.get(stream)), None):
            by_start[stream, time_of(next(runs[key].fields(stream)))].append(key)
    left = dict(runs)
    for keys in (pair for alike in by_start.values() for pair in combinations(alike, 2)):
        one, other = (drafts[key] for key in keys)
        if left.keys() >= set(keys) and one.policies.isdisjoint(other.policies) and one.could_be_version_of(other):
            versions = {drafts[key]: left.pop(key) for key in keys}
            best = _best_of(versions)
            best.policies = one.policies | other.policies
            left[best.key] = best.finish()
            all_keys = (key for run in versions.values() for key in (run.key, *run.former_keys))
            left[best.key].former_keys = [key for key in all_keys if key != best.key]
    return left


def _best_of(versions: dict[Draft, RecordedRun]) -> Draft:
    """The longest, even if it is not whole, since the run went on past the others. Then the one that says the most."""

    def rank(draft: Draft) -> tuple[object, ...]:
        run = versions[draft]
        can_be_judged = not trust.could_mislead(run) or trust.is_replayable(run)
        return run.extent, trust.is_whole(run), can_be_judged, -len(run.marks.masked), max(draft.policies)

    *others, best = sorted(versions, key=rank)
    for other in others:
        best.stand_in_for(other)
    return best
