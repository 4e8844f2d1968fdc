"""The fault campaign for fleets: python -m tests.fleet_campaign 100000

A fleet is a few senders, each with a clock of its own, that ship real runs as they grow. Each case loses some of what
they sent, and runs the gate on the rest. The real aligner, on the originals, says which runs should fail it. The gate
must not be green then, unless no seal that was sent after the run reached it. With no fault, it must report no loss.

The aligner is asked once for each distinct run. The backend is a stand-in, so that it can cap a search silently.
"""

import json
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

from skillspec_otel import config, export_runs
from skillspec_otel.backends.query import Backend
from skillspec_otel.backends.replies import Reply
from skillspec_otel.gate import align, specs
from skillspec_otel.gate.aligner import Aligner
from skillspec_otel.gate.forgiving import GateRules
from skillspec_otel.ingest.importer import import_source
from skillspec_otel.system.scratch import Scratch
from skillspec_otel.system.workers import Workers
from tests.support.following import InProcessFollower
from tests.support.peers import ROOT
from tests.support.runs import aligner_status, append_rows, compact, copy_as, decide
from tests.support.spans import attributes, read_spans

CASES_A_FLEET = 50
RUNS = 14
HARMLESS, VIOLATION = {"event": "route_fulfilled", "id": "read_repository"}, {"event": "native_search"}
CLOCK_ERRORS_S = [0, 0, 0, -600, 7200, 3 * 86_400]


class SentSpan(NamedTuple):
    sender: int
    send: int
    request: int
    run_id: str
    place: tuple[int, float]
    """Among all that its sender sent: the send, and when its run was last written."""
    is_seal: bool
    trace_id: str
    start_ns: int
    text: str


class World:
    """Real decisions to make runs of, and the real aligner's answers."""

    def __init__(self, folder):
        self.spec = shutil.copy(ROOT / "skillspec_otel/demo/skill.spec.yml", folder)
        decided = decide(self.spec, "review this", folder / "decided")
        self.decided = [copy_as(decided, folder / f"run-{number}") for number in range(RUNS)]  # the same ids each time
        self._statuses, self._alignments = {}, {}

    def fails(self, run):
        name = run.name, (run / "execution.jsonl").read_bytes()
        if name not in self._statuses:
            self._statuses[name] = aligner_status(self.spec, run)
        return self._statuses[name] == "fail"

    def remembering(self, align_run):
        def remembered(aligner, spec, run):
            name = frozenset(run.stream_seals().items())
            if name not in self._alignments:
                self._alignments[name] = align_run(aligner, spec, run)
            return self._alignments[name]

        return remembered


class Fleet:
    def __init__(self, world, folder, rng):
        self.spans, self.failing, self.run_ids = [], {}, set()
        """`failing` has the sender, and the place at which it was last sent, of each run that should fail the gate."""
        self._world, self._rng, self._requests = world, rng, 0
        decided = rng.sample(world.decided, rng.choice([2, 4, 6, 8, RUNS]))
        culprit, senders = rng.choice([*decided, None]), rng.randint(1, min(3, len(decided)))
        for sender in range(senders):
            self._work(sender, folder / str(sender), decided[sender::senders], culprit)

    def _work(self, sender, folder, unbegun, culprit):
        rng, runs, written = self._rng, [], {}
        kind, sends = rng.choice(["plain", "new", "new", "follow"]), rng.randint(1, 6)
        now_s = time.time() - 300 + rng.choice(CLOCK_ERRORS_S)
        violates_in = rng.randrange(sends)
        for send in range(sends):
            is_last = send == sends - 1
            growing = rng.sample(runs, min(len(runs), rng.randint(0, 2)))
            for _ in range(len(unbegun) if is_last else min(len(unbegun), rng.randint(not runs, 4))):
                original = unbegun.pop()
                runs.append(shutil.copytree(original, folder / "runs" / original.name))
                growing.append(runs[-1])
            guilty = [run for run in runs if culprit and run.name == culprit.name and send >= violates_in]
            for run in rng.sample(growing + guilty, len(growing + guilty)):
                append_rows(run, VIOLATION if run in guilty else HARMLESS)
                written[run.name] = now_s = now_s + 1
                for path in run, *run.iterdir():
                    os.utime(path, (now_s, now_s))
            culprit = None if guilty else culprit
            with patch("time.time_ns", return_value=int((now_s := now_s + 1) * 1e9)):
                spans = _ship(kind, folder, runs, is_final=is_last or rng.random() < 0.7)
            self._note(sender, send, spans, written)
            for run in runs:
                self.run_ids.add(run.name)
                sent_now = any(attributes(span)["skillspec.run.id"] == run.name for span in spans)
                if sent_now and self._world.fails(run):
                    self.failing[run.name] = sender, (send, written[run.name])

    def _note(self, sender, send, spans, written):
        for index, span in enumerate(spans):
            self._requests += index == 0 or self._rng.random() < 0.2
            run_id = attributes(span)["skillspec.run.id"]
            self.spans.append(
                SentSpan(
                    *(sender, send, self._requests, run_id, (send, written[run_id]), span["name"] == "skillspec.seal"),
                    *(span["traceId"], int(span["startTimeUnixNano"]), compact(span)),
                )
            )


def _ship(kind, folder, runs, *, is_final):
    """The spans of one send."""
    to = folder / "followed.jsonl"
    if to.exists():
        to.write_bytes(b"")
    if kind == "follow":
        with InProcessFollower(folder) as follower:
            follower.look_at(*runs)
    else:
        keeping_state = {"new": True, "state": folder / "state"} if kind == "new" else {}
        export_runs(folder / "runs", to=to, final=is_final, **keeping_state)
    return read_spans(to)


def dropping(group_of):
    def drop(spans, rng):
        chance = rng.choice([0.1, 0.3, 0.6, 0.9])
        is_dropped = {group: rng.random() < chance for group in sorted(set(map(group_of, spans)))}
        return [span for span in spans if not is_dropped[group_of(span)]]

    return drop


def an_outage(spans, rng):
    start = rng.randrange(len(spans) + 1)
    return spans[:start] + spans[start + rng.randrange(len(spans) + 1) :]


FAULTS = [
    dropping(lambda span: span.trace_id),
    dropping(lambda span: span.request),
    dropping(lambda span: (span.sender, span.send)),
    dropping(lambda span: (span.run_id, span.send)),
    an_outage,
]


def as_request(spans):
    return f'{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{",".join(span.text for span in spans)}]}}]}}]}}\n'.encode()


def save(spans, path, cut_at):
    """Returns the spans that are whole in the file."""
    requests = {}
    for span in spans:
        requests.setdefault(span.request, []).append(span)
    lines = [as_request(request) for request in requests.values()]
    left, whole = int(sum(map(len, lines)) * cut_at), []
    path.write_bytes(b"".join(lines)[:left])
    for line, request in zip(lines, requests.values(), strict=True):
        left -= len(line)
        whole += request if left >= 0 else []
    return whole


class CappedStore(Backend):
    name = "the stand-in"

    def __init__(self, spans, scratch, rng, most_hits, served):
        super().__init__(SimpleNamespace(close=lambda: None, target=SimpleNamespace(shown=self.name)), scratch, None)
        self._spans, self._rng, self._most_hits, self._served = spans, rng, most_hits, served

    def is_there(self):
        return True

    def trace(self, trace_id):
        return self._reply({trace_id})

    def traces(self, trace_ids):
        return filter(None, map(self.trace, trace_ids))

    def search(self, search):
        hits = sorted({span.trace_id for span in self._spans if search.since_ns <= span.start_ns <= search.until_ns})
        return filter(None, [self._reply(set(self._rng.sample(hits, min(len(hits), self._most_hits))))])

    def _reply(self, trace_ids):
        if not (spans := [span for span in self._spans if span.trace_id in trace_ids]):
            return None
        self._served += spans
        with self._scratch.new_file() as file:
            file.write(as_request(spans))
        return Reply(file.name, trace_ids)


def run_case(world, fleet, folder, seed):
    """Returns what came of it, or fails."""
    rng, spans, workers = random.Random(seed), fleet.spans, Workers(1)
    is_faulty = rng.random() < 0.9
    for fault in rng.choices(FAULTS, k=rng.randint(0, 2) if is_faulty else 0):
        spans = fault(spans, rng)
    with ExitStack() as stack:
        if rng.random() < 0.5:
            arrived, most_hits = [], rng.choice([1, 3, RUNS]) if is_faulty else RUNS
            connect = lambda _, scratch: CappedStore(spans, scratch, rng, most_hits, arrived)  # noqa: E731
            stack.enter_context(patch("skillspec_otel.backends.detect.connect", connect))
            source = config.source_of(None, from_url="http://127.0.0.1:9", since="1h", wait=0)
        else:
            arrived = save(spans, folder / "spans", rng.random() if is_faulty and rng.random() < 0.3 else 1)
            source = config.source_of(folder / "spans", since=rng.choice([None, "1h"]))
        if rng.random() < 0.1:  # the gate then knows only what the import left in its folder
            (out := folder / f"out-{seed}").mkdir()
            import_source(source, str(out), workers)
            source = config.source_of(out)
        with Scratch() as scratch:
            rules = GateRules(allow=frozenset(["unproven"]))
            gate = align.align(source, specs.Specs([world.spec], scratch), workers, rules=rules)

    if not is_faulty:
        assert {run.run_id: run.status for run in gate.runs} == dict.fromkeys(fleet.run_ids, "complete"), seed
        assert {run.run_id for run in gate.runs if run.verdict == "fail"} == set(fleet.failing), seed
        assert gate.exit_code == bool(fleet.failing), seed
        return "no fault, and the originals' result"
    if gate.exit_code or not fleet.failing:
        return "not green" if gate.exit_code else "green, and no run fails"
    for sender, place in fleet.failing.values():
        assert not any(span.is_seal and span.sender == sender and span.place >= place for span in arrived), seed
    return "green, with no survivor after the loss"


def run_fleets(numbers):
    outcomes = Counter()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        world = World(Path(scratch))
        stack.enter_context(patch.object(Aligner, "align", world.remembering(Aligner.align)))
        for name in "fingerprint_of", "read_skill_spec":
            stack.enter_context(patch.object(specs, name, cache(getattr(specs, name))))
        for number in numbers:
            with tempfile.TemporaryDirectory() as folder:
                fleet = Fleet(world, Path(folder), random.Random(f"fleet {number}"))
                seeds = range(number * CASES_A_FLEET, (number + 1) * CASES_A_FLEET)
                outcomes.update(run_case(world, fleet, Path(folder), seed) for seed in seeds)
    return outcomes


if __name__ == "__main__":
    fleets, processes = int(sys.argv[1]) // CASES_A_FLEET, os.cpu_count()
    with ProcessPoolExecutor() as pool:
        shares = [range(first, fleets, processes) for first in range(processes)]
        print(json.dumps(sum(pool.map(run_fleets, shares), Counter()), indent=2))
